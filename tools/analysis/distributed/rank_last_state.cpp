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
  const bool is_paused = !main->edges.empty() && !main->edges.back().opens;
  ending_.watched_until =
      is_paused ? time_of(main->edges.back().ticks) : main->clock.end() + unix_offset_;
  ending_.is_final = stats.is_closed() && !stats.has_windows() && !journal.stopped && !is_paused;
  if (!stats.damage.empty() || !journal.started || !journal.started->sources.has("arguments") ||
      !main->torch || !main->torch->degraded.empty())
    return;
  ending_.watched_since = std::chrono::nanoseconds::min();
  for (const capture::Edge& edge : main->edges) {
    if (edge.opens) ending_.watched_since = time_of(edge.ticks);
  }
}

void LastStateFinder::on_process(const trace::Process& process) {
  pid_ = process.is_main ? process.pid : 0;
  if (!process.is_main) return;
  for (const auto& [begin, end] : process.pauses)
    ending_.pauses.emplace_back(begin + unix_offset_, end + unix_offset_);
}

void LastStateFinder::on_gap(const trace::Gap& gap) {
  if (pid_ != 0 && ending_.watched_since && gap.dropped[wire::Dropped::op] > 0)
    ending_.watched_since = std::max(*ending_.watched_since, gap.end + unix_offset_);
}

// Threads that load data, or do Gloo's work, say nothing of where the rank is held up.
void LastStateFinder::on_op(const trace::Op& op) {
  if (pid_ == 0 || op.inferred || op.call->async) return;
  const std::int32_t tid = op.thread.tid;
  const bool is_caller = std::ranges::find(callers_, tid) != callers_.end();
  if (op.collective != nullptr) {
    if (!is_caller) callers_.push_back(tid);
    if (op.collective->is_point_to_point() && !op.collective->sequence)
      ending_.numbers_messages = false;
  } else if (tid != pid_ && !is_caller && !op.cause.backward) {
    return;
  }
  const bool is_open = op.unfinished || op.straddles >= trace::Straddles::end;
  if (const trace::Time sign = is_open ? op.begin : op.end; sign >= last_sign_) {
    last_sign_ = sign;
    last_tid_ = tid;
    last_call_ = op.call;
    last_stack_ = op.cause.stack;
    ending_.is_in_op = is_open;
    ending_.around.clear();
  } else if (is_open && tid == last_tid_) {
    ending_.around.push_back(op.call->op->name);
  }
}

RankLastState LastStateFinder::report() const {
  RankLastState ending = ending_;
  std::ranges::reverse(ending.around);
  if (last_call_) ending.op = last_call_->op->name;
  for (const trace::Frame* frame = last_stack_.get(); frame != nullptr; frame = frame->outer.get())
    ending.stack.push_back(fmt::format("{} ({})", frame->name(), frame->place()));
  return ending;
}

}  // namespace optap::tools
