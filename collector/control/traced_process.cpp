#include "collector/control/traced_process.hpp"

#include <algorithm>
#include <utility>

#include "formats/control/messages.hpp"

namespace optap::collector {

std::optional<wire::Ticks> TracedProcess::reach(const wire::ControlBlock::Edge& edge,
                                                std::uint32_t window, bool is_ordered,
                                                wire::Ticks horizon, double& fullest) {
  const bool is_left_to_us = is_ordered && is_dormant() && !is_gone_;
  const bool has_passed = edge.window == window;
  const wire::Ticks ticks = has_passed ? wire::Ticks{edge.ticks} : horizon;
  if (has_passed ? ticks >= horizon : !is_left_to_us) return std::nullopt;
  fullest = std::max(fullest, drain_.drain(ticks));
  return ticks;
}

void TracedProcess::close_window(wire::Ticks ticks) {
  drain_.take_open_gaps(ticks);
  store_.close_window(ticks);
}

// The window's last GPU records may have been dropped since it closed.
void TracedProcess::pause(wire::Ticks now) {
  drain_.take_open_gaps(now);
  store_.pause();
}

double TracedProcess::follow_edges(wire::Ticks horizon, OrderedWindow* window) {
  double fullest = 0;
  if (!control_ || window == nullptr) return fullest;
  const wire::ControlBlock& block = control_->block();
  if (phase_ == Phase::outside) {
    const bool is_ordered = given_ == std::tuple(wire::CommandKind::record, window->id(), 0U);
    if (const auto opened = reach(block.opened, window->id(), is_ordered, horizon, fullest)) {
      store_.open_window(window->on_opened(),
                         std::exchange(is_from_start_, false) ? std::nullopt : opened);
      phase_ = Phase::recording;
    }
  }
  if (phase_ == Phase::recording) {
    const bool is_ordered =
        given_ && std::get<wire::CommandKind>(*given_) == wire::CommandKind::pause;
    if (const auto closed = reach(block.closed, window->id(), is_ordered, horizon, fullest)) {
      close_window(*closed);
      phase_ = Phase::settling;
    }
  }
  return fullest;
}

double TracedProcess::drain(wire::Ticks horizon, OrderedWindow* window) {
  const double fullest = follow_edges(horizon, window);
  const double fullest_after = drain_.drain(horizon);
  // Its last records are older than the horizon of the round after the one that heard of them.
  if (phase_ == Phase::settling &&
      std::exchange(has_settled_, is_dormant() || control_->block().settled == window->id())) {
    pause(horizon);
    has_settled_ = false;
    phase_ = Phase::done;
  }
  return std::max(fullest, fullest_after);
}

std::optional<wire::SharedControl> TracedProcess::finish(wire::Ticks now, OrderedWindow* window) {
  follow_edges(now, window);
  drain_.finish(last_seen_);
  store_.close(last_seen_);
  return is_exiting() ? std::move(control_) : std::nullopt;
}

bool TracedProcess::leave_window(wire::Ticks now) {
  const Phase phase = std::exchange(phase_, Phase::outside);
  if (phase == Phase::recording) close_window(now);
  if (phase == Phase::recording || phase == Phase::settling) pause(now);
  has_settled_ = is_from_start_ = false;
  return phase != Phase::recording;
}

void TracedProcess::dismiss() {
  give({.kind = wire::CommandKind::leave});
  drain_.discard_rings();
}

void TracedProcess::give(const wire::ControlCommand& order) {
  const std::tuple gist(order.kind, order.window, order.start_step);
  if (control_ && std::exchange(given_, gist) != gist) control_->block().give(order);
}

void TracedProcess::check(wire::Ticks now) {
  is_gone_ = is_gone_ || !watch_.is_alive();
  if (!is_gone_) last_seen_ = now;
  if (control_) ++control_->block().heartbeat;
}

std::uint64_t TracedProcess::steps() const {
  return control_ ? std::min<std::uint64_t>(control_->block().steps, control::kMostSteps) : 0;
}

}  // namespace optap::collector
