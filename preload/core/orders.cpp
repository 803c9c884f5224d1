#include "preload/core/orders.hpp"

#include <pthread.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "preload/core/connection.hpp"
#include "preload/core/edges.hpp"
#include "preload/core/keep_errno.hpp"
#include "preload/core/own_collector.hpp"
#include "preload/core/own_thread.hpp"
#include "preload/core/warn.hpp"
#include "preload/core/window.hpp"
#include "preload/native/unwinder.hpp"

namespace optap::preload {
namespace {

using namespace std::chrono_literals;
using wire::Wish;

constexpr auto kFirstOrderPatience = 2s;
constexpr auto kExitPatience = 2s;
/// Twice as long as the collector takes between two heartbeats.
constexpr auto kWatchPeriod = 500ms;
constexpr auto kSettlePeriod = 2ms;

constinit std::atomic<wire::ControlBlock*> control{nullptr};
constinit std::atomic<bool> in_session{false};
constinit std::atomic<bool> has_thread{false};
constinit std::uint32_t seen_revision = 0;

/// Loads what a window will need now, since its edge may come inside an op.
void prepare(const wire::Sources& sources) {
  if (sources.native_stacks) native::start();
}

void leave() {
  end_session();
  take_orders_from(nullptr);
  in_session = false;
}

/// False if no order will follow.
bool carry_out(const wire::Order& order) {
  if (order.wish == Wish::leave) {
    leave();
    return false;
  }
  const wire::Sources sources = wire::parse_sources(order.sources.view());
  if (order.wish != Wish::pause) prepare(sources);
  if (order.wish == Wish::record_all) {
    record_to_the_end(sources);
    return false;
  }
  obey(order);
  return true;
}

// A collector that is only stopped keeps its socket. That is tried no sooner than it must be,
// since the job may count on which descriptor it gets next.
void* follow_orders(void* /*unused*/) {
  pthread_setname_np(pthread_self(), "optap-windows");
  wire::ControlBlock* const block = control;
  std::uint32_t heartbeat = block->heartbeat;
  std::chrono::nanoseconds next_watch = wire::monotonic_now() + kWatchPeriod;
  for (bool goes_on = true; goes_on;) {
    const std::chrono::nanoseconds until_due = close_if_due();
    const std::uint32_t closed = block->closed.window;
    if (unsettled_sources == 0) block->settled = closed;
    const std::chrono::nanoseconds patience =
        block->settled != closed ? kSettlePeriod : kWatchPeriod;
    const auto order = block->await(
        seen_revision, std::clamp<std::chrono::nanoseconds>(until_due, kSettlePeriod, patience));
    if (order) goes_on = carry_out(*order);
    if (order || wire::monotonic_now() < next_watch) continue;
    next_watch = wire::monotonic_now() + kWatchPeriod;
    if (std::exchange(heartbeat, block->heartbeat) == block->heartbeat && collector_has_gone()) {
      leave();
      break;
    }
  }
  has_thread = false;
  return nullptr;
}

bool start_thread() {
  has_thread = true;
  if (start_own_thread(follow_orders, nullptr) == 0) return true;
  has_thread = false;
  warn({"no thread could be started, so this process is not traced"});
  leave();
  return false;
}

void on_forked_child() {
  const KeepErrno keep_errno;
  const bool had_thread = has_thread.exchange(false);
  const bool follows = had_thread && find_session()->follows_forks;
  begin_process();
  control = follows ? hand_over_control() : nullptr;
  seen_revision = 0;
  inherit_window(control);
  release_edges();
  if (control != nullptr) {
    start_thread();
  } else if (had_thread) {
    leave();
  }
}

// No launcher waits for this collector, and a container ends with its job.
void wait_until_stored() {
  const KeepErrno keep_errno;
  wire::ControlBlock* const block = control;
  if (block == nullptr || !has_collector() || collector_has_gone()) return;
  block->exiting = 1;
  std::uint32_t revision = 0;
  while (const auto order = block->await(revision, kExitPatience)) {
    if (order->wish == Wish::leave) break;
  }
  leave();
}

bool join_collector(const wire::Session& session) {
  if (session.starter == wire::Starter::job) {
    if (const int error = start_own_collector(session)) {
      warn({"cannot start the collector (", std::strerror(error), "); the job runs untraced"});
      return false;
    }
    static_cast<void>(std::atexit(wait_until_stored));
  }
  control = hand_over_control();
  if (control == nullptr) return false;
  take_orders_from(control);
  seen_revision = 0;
  // In slices, since a collector that has been given wrong options ends at once.
  for (auto waited = 0ms; waited < kFirstOrderPatience; waited += 50ms) {
    if (const auto order = control.load()->await(seen_revision, 50ms))
      return carry_out(*order) ? start_thread() : has_collector();
    if (collector_has_gone()) return false;
  }
  return start_thread();
}

}  // namespace

bool watch_forks() {
  return pthread_atfork(hold_edges, release_edges, on_forked_child) == 0;
}

bool start_orders() {
  const wire::Session& session = *find_session();
  in_session = true;
  if (!session.has_windows) {
    prepare(session.sources);
    record_to_the_end(session.sources);
  } else if (!join_collector(session)) {
    leave();
  }
  return has_collector();
}

bool is_in_session() {
  return in_session || has_thread;
}

}  // namespace optap::preload
