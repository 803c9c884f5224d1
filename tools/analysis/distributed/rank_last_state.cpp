#include "tools/analysis/distributed/rank_last_state.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace optap::tools {

LastStateFinder::LastStateFinder(const collector::RunStats& stats, const trace::Run& run)
    : unix_offset_(run.unix_offset) {
  const collector::ProcessStats* const main = stats.main_process();
  const capture::Journal& journal = stats.journal;
  if (main == nullptr) return;
  const auto time_of = [&](capture::Ticks ticks) { return main->clock.time(ticks) + unix_offset_; };
  const bool is_paused = !main->boundaries.empty() && !main->boundaries.back().opens;
  last_state_.traced_until =
      is_paused ? time_of(main->boundaries.back().ticks) : main->clock.end() + unix_offset_;
  last_state_.is_final =
      stats.is_closed() && !stats.has_windows() && !journal.stopped && !is_paused;
  if (!stats.damage.empty() || !journal.started || !journal.started->sources.has("arguments") ||
      !main->torch || !main->torch->degraded.empty())
    return;
  last_state_.traced_since = std::chrono::nanoseconds::min();
  for (const capture::WindowBoundary& boundary : main->boundaries) {
    if (boundary.opens) last_state_.traced_since = time_of(boundary.ticks);
  }
}

void LastStateFinder::on_process(const trace::Process& process) {
  pid_ = process.is_main ? process.pid : 0;
  if (!process.is_main) return;
  for (const auto& [begin, end] : process.pauses)
    last_state_.pauses.emplace_back(begin + unix_offset_, end + unix_offset_);
}

void LastStateFinder::on_gap(const trace::Gap& gap) {
  if (pid_ != 0 && last_state_.traced_since && gap.dropped[wire::Dropped::op] > 0)
    last_state_.traced_since = std::max(*last_state_.traced_since, gap.end + unix_offset_);
}

// Threads that load data, or do Gloo's work, say nothing of where the rank is held up.
void LastStateFinder::on_op(const trace::Op& op) {
  if (pid_ == 0 || op.inferred || op.call->async) return;
  const std::int32_t tid = op.thread.tid;
  const bool is_caller = std::ranges::find(callers_, tid) != callers_.end();
  if (op.collective != nullptr) {
    if (!is_caller) callers_.push_back(tid);
    if (op.collective->is_point_to_point() && !op.collective->sequence)
      last_state_.numbers_messages = false;
  } else if (tid != pid_ && !is_caller && !op.cause.backward) {
    return;
  }
  const bool is_open = op.unfinished || op.straddles >= trace::Straddles::end;
  if (const trace::Time activity = is_open ? op.begin : op.end; activity >= last_activity_) {
    last_activity_ = activity;
    last_tid_ = tid;
    last_call_ = op.call;
    last_stack_ = op.cause.stack;
    last_state_.is_in_op = is_open;
    last_state_.around.clear();
  } else if (is_open && tid == last_tid_) {
    last_state_.around.push_back(op.call->op->name);
  }
}

RankLastState LastStateFinder::report() const {
  RankLastState last_state = last_state_;
  std::ranges::reverse(last_state.around);
  if (last_call_) last_state.op = last_call_->op->name;
  for (const trace::Frame* frame = last_stack_.get(); frame != nullptr; frame = frame->outer.get())
    last_state.stack.push_back(fmt::format("{} ({})", frame->name(), frame->place()));
  return last_state;
}

}  // namespace optap::tools
