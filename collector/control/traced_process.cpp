#include "collector/control/traced_process.hpp"

#include <algorithm>
#include <utility>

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

std::optional<wire::Ticks> TracedProcess::drain_to(const wire::ControlBlock::Transition& transition,
                                                   std::uint32_t window, bool is_commanded,
                                                   wire::Ticks horizon, double& fullest) {
  const bool is_left_to_us = is_commanded && is_dormant() && !is_gone_;
  const bool has_passed = transition.window == window;
  const wire::Ticks ticks = has_passed ? wire::Ticks{transition.ticks} : horizon;
  if (has_passed ? ticks >= horizon : !is_left_to_us) return std::nullopt;
  fullest = std::max(fullest, merger_.drain(ticks));
  return ticks;
}

void TracedProcess::close_window(wire::Ticks ticks) {
  merger_.take_open_gaps(ticks);
  store_.close_window(ticks);
}

// The window's last GPU records may have been dropped since it closed.
void TracedProcess::pause(wire::Ticks now) {
  merger_.take_open_gaps(now);
  store_.pause();
}

double TracedProcess::follow_transitions(wire::Ticks horizon, OrderedWindow* window) {
  double fullest = 0;
  if (!control_ || window == nullptr) return fullest;
  const wire::ControlBlock& block = control_->block();
  if (phase_ == WindowPhase::outside) {
    const bool is_commanded = sent_ == std::tuple(wire::CommandKind::record, window->id(), 0U);
    if (const auto opened = drain_to(block.opened, window->id(), is_commanded, horizon, fullest)) {
      store_.open_window(window->on_opened(),
                         std::exchange(is_from_start_, false) ? std::nullopt : opened);
      phase_ = WindowPhase::recording;
    }
  }
  if (phase_ == WindowPhase::recording) {
    const bool is_commanded =
        sent_ && std::get<wire::CommandKind>(*sent_) == wire::CommandKind::pause;
    if (const auto closed = drain_to(block.closed, window->id(), is_commanded, horizon, fullest)) {
      close_window(*closed);
      phase_ = WindowPhase::settling;
    }
  }
  return fullest;
}

double TracedProcess::drain(wire::Ticks horizon, OrderedWindow* window) {
  const double fullest = follow_transitions(horizon, window);
  const double fullest_after = merger_.drain(horizon);
  // Its last records are older than the horizon of the round after the one that heard of them.
  if (phase_ == WindowPhase::settling &&
      std::exchange(has_settled_, is_dormant() || control_->block().settled == window->id())) {
    pause(horizon);
    has_settled_ = false;
    phase_ = WindowPhase::done;
  }
  return std::max(fullest, fullest_after);
}

std::optional<wire::SharedControl> TracedProcess::finish(wire::Ticks now, OrderedWindow* window) {
  follow_transitions(now, window);
  merger_.finish(last_seen_);
  store_.close(last_seen_);
  return is_exiting() ? std::move(control_) : std::nullopt;
}

bool TracedProcess::leave_window(wire::Ticks now) {
  const WindowPhase phase = std::exchange(phase_, WindowPhase::outside);
  if (phase == WindowPhase::recording) close_window(now);
  if (phase == WindowPhase::recording || phase == WindowPhase::settling) pause(now);
  has_settled_ = is_from_start_ = false;
  return phase != WindowPhase::recording;
}

void TracedProcess::dismiss() {
  give({.kind = wire::CommandKind::leave});
  merger_.discard_rings();
}

void TracedProcess::give(const wire::ControlCommand& command) {
  const std::tuple key(command.kind, command.window, command.start_step);
  if (control_ && std::exchange(sent_, key) != key) control_->block().send(command);
}

void TracedProcess::check(wire::Ticks now) {
  is_gone_ = is_gone_ || !watch_.is_alive();
  if (!is_gone_) last_seen_ = now;
  if (control_) ++control_->block().heartbeat;
}

std::uint64_t TracedProcess::steps() const {
  return control_ ? std::min<std::uint64_t>(control_->block().steps, control::kMostSteps) : 0;
}

void TracedProcess::send_thread_states(capture::ClockSample origin, capture::ClockSample now,
                                       Client& client) const {
  TickConverter clock;
  clock.add(origin);
  clock.add(now);
  const auto age = [&](wire::Ticks ticks) {
    return static_cast<std::uint64_t>((now.monotonic - clock.time(ticks)).count());
  };
  for (const auto& thread : store_.threads()) {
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
