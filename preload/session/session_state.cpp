#include "preload/session/session_state.hpp"

#include <pthread.h>
#include <unistd.h>

#include <cstdlib>
#include <mutex>
#include <utility>

#include "preload/base/errno_guard.hpp"
#include "preload/base/sandbox.hpp"
#include "preload/transport/thread_ring.hpp"

namespace optap::preload {
namespace {

constinit pid_t watched_pid = 0;

// A child inherits the handler, and must not be made to connect by it.
void emit_exit_status(int status, void* /*user*/) {
  const ErrnoGuard keep_errno;
  if (watched_pid != 0 && (is_sandboxed() || getpid() == watched_pid) && has_collector())
    emit_metadata(wire::ExitStatus{.has_exited = 1, .status = static_cast<std::uint8_t>(status)});
}

using wire::CommandKind;

/// This is the least number of ended steps at which a window opens or closes.
constinit std::atomic<std::uint64_t> next_transition_step{wire::kNoStep};
constinit std::atomic<wire::ControlBlock*> block{nullptr};
constinit std::atomic<const wire::TraceConfig*> config_while_paused{nullptr};
constinit std::atomic<bool> has_optimizer{false};

// `session_mutex` guards the rest.
constinit wire::ControlCommand command;
constinit const wire::TraceConfig* commanded_config = nullptr;
constinit std::uint32_t open_window = 0;
constinit std::chrono::nanoseconds opened_at{};
constinit std::uint32_t last_window = 0;  ///< This is the last window that has been open here.
constinit std::uint64_t steps_late = 0;   ///< The open window missed its first step by this many.

void publish(wire::ControlBlock::Transition& transition, std::uint32_t window) {
  transition.ticks = wire::read_ticks(find_session()->tick_source).count;
  transition.window = window;
}

void close_window() {
  if (open_window == 0) return;
  configure_sources(nullptr);
  if (wire::ControlBlock* const control = block) publish(control->closed, open_window);
  open_window = 0;
}

bool is_awaited() {
  return command.kind == CommandKind::record && command.window != last_window;
}

void open_commanded_window() {
  publish(block.load()->opened, last_window = open_window = command.window);
  configure_sources(commanded_config);
  block.load()->turned_on = open_window;
  opened_at = wire::monotonic_now();
}

void find_next_transition() {
  const bool stops = open_window != 0 && command.stop_step != wire::kNoStep;
  next_transition_step = is_awaited() ? command.start_step
                         : stops      ? command.stop_step + steps_late
                                      : wire::kNoStep;
}

/// Other threads may still read the last value, so none is freed, and an equal one shares it.
template <class Value>
const Value* intern(const Value* last, Value value) {
  return last != nullptr && *last == value ? last : new Value(std::move(value));
}

void count_by(StepTally& tally, std::string_view marker, bool counts) {
  tally.marker = counts ? intern(tally.marker.load(), std::string(marker)) : nullptr;
}

void restart(StepTally& tally) {
  tally.ended = 0;
  tally.begun = 0;
  ++tally.round;
}

void withdraw_calls(StepTally& tally) {
  if (tally.begun.exchange(0) == 0) return;
  tally.ended = 0;
  if (wire::ControlBlock* const control = block; control != nullptr && &tally == &job_steps)
    control->steps = 0;
  emit_call(tally, {.edge = static_cast<std::uint64_t>(wire::CallEdge::withdraws)});
}

void emit_step(std::uint64_t steps) {
  const wire::TraceConfig* const config = recording();
  if (config == nullptr) return;
  emit_metadata(wire::StepEnded{steps, wire::read_ticks(find_session()->tick_source).count});
  notify_sources_of_step(*config);
}

}  // namespace

void end_step(StepTally& tally, std::uint64_t steps, StepEnd end) {
  std::uint64_t known = tally.ended;
  while (known < steps && !tally.ended.compare_exchange_weak(known, steps)) {
  }
  const bool is_past = end == StepEnd::past;
  if (known >= steps && !is_past) return;
  wire::ControlBlock* const control = block;
  if (control != nullptr && &tally == &job_steps) control->steps = tally.ended.load();
  if (&tally == &job_steps && known < steps &&
      (recording() != nullptr || paused_config() != nullptr))
    emit_metadata(wire::CountedStep{{steps, wire::read_ticks(find_session()->tick_source).count}});
  if (&tally != &recorded_tally()) return;

  if (!is_past) emit_step(steps);
  if (!is_transition_due(steps)) return;
  const ErrnoGuard keep_errno;
  const std::scoped_lock lock(session_mutex);
  if (!is_transition_due(steps)) return;
  if (is_awaited()) {
    if (is_past) return;
    steps_late = steps - command.start_step;
    open_commanded_window();
    emit_step(steps);
  } else if (end != StepEnd::likely) {
    if (is_past) emit_step(steps);
    close_window();
  }
  find_next_transition();
}

const wire::TraceConfig* paused_config() {
  return config_while_paused;
}

bool is_transition_due(std::uint64_t steps) {
  return steps >= next_transition_step;
}

bool counts_calls(const StepTally& tally) {
  const std::string* const marker = tally.marker;
  return marker != nullptr && !(marker->empty() ? has_optimizer : tally.has_named_op);
}

bool are_calls_awaited() {
  return is_awaited() || command.reports_calls != 0;
}

void expect_optimizer() {
  if (has_optimizer || has_optimizer.exchange(true)) return;
  const ErrnoGuard keep_errno;
  const std::scoped_lock lock(session_mutex);
  if (const std::string* const marker = job_steps.marker; marker != nullptr && marker->empty())
    withdraw_calls(job_steps);
  configure_sources(recording());
}

void expect_named_op(StepTally& tally) {
  if (tally.has_named_op) return;
  const ErrnoGuard keep_errno;
  const std::scoped_lock lock(session_mutex);
  if (tally.has_named_op) return;
  withdraw_calls(tally);
  tally.has_named_op = true;
  configure_sources(recording());
}

void emit_call(const StepTally& tally, wire::ModelCall call) {
  call.serves = (&tally == &job_steps ? wire::ModelCall::kHistory : 0) |
                (&tally == &recorded_tally() ? wire::ModelCall::kCapture : 0);
  emit_metadata(call);
}

void expect_compiled_optimizer() {
  if (has_compiled_optimizer.exchange(true)) return;
  const std::scoped_lock lock(session_mutex);
  configure_sources(recording());
}

void record_to_the_end(const wire::TraceConfig& config) {
  const std::scoped_lock lock(session_mutex);
  const wire::ControlBlock* const control = block;
  const auto& marker =
      control != nullptr ? control->command.job_marker : find_session()->step_marker;
  count_by(job_steps, marker.view(), true);
  configure_sources(new wire::TraceConfig(config));
}

void use_control_block(wire::ControlBlock* control) {
  const std::scoped_lock lock(session_mutex);
  close_window();
  block = control;
  command = {};
  config_while_paused = nullptr;
  last_window = 0;
  find_next_transition();
  for (StepTally* const tally : kTallies) {
    restart(*tally);
    tally->has_named_op = false;
    tally->marker = nullptr;
  }
  configure_sources(nullptr);
}

void apply_command(const wire::ControlCommand& next) {
  const std::scoped_lock lock(session_mutex);
  if (block == nullptr) return;  // An exiting thread has left the session since this was read.
  if (next.kind != CommandKind::record || next.window != open_window) close_window();
  if (next.window != command.window) {
    restart(window_steps);
    window_steps.has_named_op = false;
  }
  command = next;
  const std::string_view marker = command.window_marker.view();
  count_by(job_steps, command.job_marker.view(), true);
  count_by(window_steps, marker, command.kind == CommandKind::record && !marker.empty());
  commanded_config = intern(commanded_config, wire::parse_trace_config(command.sources.view()));
  if (const std::string_view paused = command.paused_sources.view(); !paused.empty())
    config_while_paused = intern(paused_config(), wire::parse_trace_config(paused));
  if (is_awaited() && command.start_step == 0) {
    steps_late = 0;
    open_commanded_window();
  } else {
    configure_sources(recording());  // The markers may have changed.
  }
  find_next_transition();
}

std::chrono::nanoseconds close_if_due() {
  const std::scoped_lock lock(session_mutex);
  if (open_window == 0) return is_awaited() ? command.longest : std::chrono::nanoseconds::max();
  const std::chrono::nanoseconds left = command.longest - (wire::monotonic_now() - opened_at);
  if (left.count() > 0) return left;
  close_window();
  find_next_transition();
  return std::chrono::nanoseconds::max();
}

void reconfigure_sources() {
  const std::scoped_lock lock(session_mutex);
  configure_sources(recording());
}

void inherit_window() {
  block = nullptr;
  restart(job_steps);
  restart(window_steps);
}

void report_window_to(wire::ControlBlock* control) {
  if (open_window != 0) {
    control->turned_on = open_window;
    publish(control->opened, open_window);
  }
  block = control;
}

void watch_exit() {
  static constinit bool has_handler = false;
  has_handler = has_handler || (pthread_atfork(nullptr, nullptr, [] { watched_pid = 0; }) == 0 &&
                                on_exit(emit_exit_status, nullptr) == 0);
  watched_pid = getpid();
  if (has_handler) emit_metadata(wire::ExitStatus{});
}

}  // namespace optap::preload
