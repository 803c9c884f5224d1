#include "collector/control/thread_snapshot.hpp"

#include <algorithm>

#include "collector/scan/tick_converter.hpp"

namespace optap::collector {
namespace {

/// Of deeper nests, only the innermost ops are sent.
constexpr std::ptrdiff_t kMaxOpsSent = 64;

void send_frames(const trace::Stack& stack, Client& client) {
  if (!stack) return;
  send_frames(stack->outer, client);
  client.reply(control::FrameState{stack->name(), stack->file.empty() ? stack->object : stack->file,
                                   stack->line});
}

}  // namespace

void tell_threads(const TracedProcess& process, capture::ClockSample origin,
                  capture::ClockSample now, Client& client) {
  TickConverter clock;
  clock.add(origin);
  clock.add(now);
  const auto age = [&](wire::Ticks ticks) {
    return static_cast<std::uint64_t>((now.monotonic - clock.time(ticks)).count());
  };
  for (const auto& thread : process.store().threads()) {
    const auto* const last = thread.idle_since ? &thread.open.last_removed() : nullptr;
    if (thread.has_exited || (thread.open.empty() && last == nullptr)) continue;
    client.reply(control::ThreadState{static_cast<std::uint64_t>(thread.info.tid), thread.info.name,
                                      last != nullptr ? last->call->op->name : "",
                                      last != nullptr ? age(*thread.idle_since) : control::kNone});
    const auto* const end = thread.open.end();
    for (const auto* op = end - std::min(end - thread.open.begin(), kMaxOpsSent); op != end; ++op)
      client.reply(control::OpState{op->call->op->name, age(op->ticks)});
    send_frames(last != nullptr ? last->stack : (end - 1)->stack, client);
  }
}

}  // namespace optap::collector
