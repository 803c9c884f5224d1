#include "tools/analysis/failure.hpp"

#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <memory>
#include <ranges>
#include <tuple>
#include <utility>

#include "tools/analysis/totals/event_counts.hpp"
#include "tools/analysis/totals/op_totals.hpp"
#include "tools/processor/process_run.hpp"

namespace optap::tools {
namespace {

constexpr std::size_t kLastOps = 6;
constexpr std::size_t kMostFollowedThreads = 1024;
constexpr std::size_t kMostThreadEndings = 8;
/// A worker loads ahead, and carries on after an exception. One that has run more ops since then
/// has long passed it on.
constexpr std::uint64_t kMostOpsAfterRaise = 10'000;
/// The collector sees that a process has gone a little later than its peers do.
constexpr std::chrono::milliseconds kExitLag{50};

bool is_torch_operator(const trace::Call& call) {
  return !call.op->schema.empty() || call.op->role == trace::Role::aten;
}

bool has_called_exit(const collector::ProcessStats& process) {
  return process.ending.exit && process.ending.exit->has_exited != 0;
}

/// An exception that no C++ code catches ends in SIGABRT.
bool was_killed(const collector::RunStats& stats) {
  const int status = stats.journal.ended ? stats.journal.ended->wait_status.value_or(0) : 0;
  return WIFSIGNALED(status) && WTERMSIG(status) != SIGABRT;
}

std::optional<std::string> why_cut_short(const collector::RunStats& stats,
                                         const collector::ProcessStats& process) {
  if (has_called_exit(process) || process.ending.exception) return std::nullopt;
  if (is_paused_at_end(process)) return "its last window had closed";
  if (stats.journal.stopped) return "storing had stopped";
  if (!stats.journal.ended) return "the collector did not finish";
  if (!stats.damage.empty()) return "the capture is damaged";
  return std::nullopt;
}

FinalException exception_of(const collector::ProcessStats& process, const std::string& type) {
  FinalException exception{type};
  trace::Stack stack;
  for (const wire::TracebackFrame& frame : process.ending.traceback | std::views::reverse) {
    if (frame.depth != 0) continue;
    const wire::FrameNumbers numbers{.kind = wire::FrameKind::python,
                                     .line = static_cast<std::uint32_t>(frame.line)};
    stack = std::make_shared<trace::Frame>(
        stack, trace::FrameContent{numbers, frame.function, frame.file});
    exception.stack.push_back(SourceLine::of(stack.get()));
  }
  std::ranges::reverse(exception.stack);
  exception.line = SourceLocation::of(&process.sources, stack);
  return exception;
}

const trace::Frame* python_frame_of(const trace::Stack& stack) {
  const trace::Frame* frame = stack.get();
  while (frame != nullptr && frame->kind != wire::FrameKind::python) frame = frame->outer.get();
  return frame;
}

/// Returns whether both ops were called from one Python stack.
bool have_same_stack(const trace::Cause& one, const trace::Cause& other) {
  const trace::Frame* const first = python_frame_of(one.stack);
  const trace::Frame* const second = python_frame_of(other.stack);
  return first != nullptr && second != nullptr && first->hash == second->hash;
}

/// Returns the outermost Python frame, or null if the stack lacks it.
const trace::Frame* python_root_of(const trace::Stack& stack) {
  const trace::Frame* root = nullptr;
  for (const trace::Frame* frame = stack.get(); frame != nullptr; frame = frame->outer.get()) {
    if (frame->kind == wire::FrameKind::python) root = frame;
    if (frame->kind == wire::FrameKind::cut) return nullptr;
  }
  return root;
}

}  // namespace

bool is_paused_at_end(const collector::ProcessStats& process) {
  return !process.boundaries.empty() && !process.boundaries.back().opens;
}

bool has_failed(const collector::RunStats& stats) {
  const std::optional<int> status =
      stats.journal.ended ? stats.journal.ended->wait_status : std::nullopt;
  if (status.value_or(0) != 0) return true;
  const collector::ProcessStats* const main = stats.main_process();
  if (main == nullptr) return false;
  const collector::ExitStats& ending = main->ending;
  if (ending.exit && ending.exit->has_exited != 0) return ending.exit->status != 0;
  if (ending.exception) return true;
  if (why_cut_short(stats, *main)) return false;
  // Where the command ended well, a process that only skipped exit() is taken to have meant that.
  const auto entry = stats.journal.processes.find(main->number);
  const bool skipped_exit =
      ending.exit || (entry != stats.journal.processes.end() && entry->second.died);
  return skipped_exit && !status;
}

bool FailureFinder::Thread::is_in_operator() const {
  return std::ranges::any_of(open, [](const SeenOp& op) { return is_torch_operator(*op.call); });
}

FailureFinder::FailureFinder(const collector::RunStats& stats, const trace::Run& run)
    : stats_(stats), main_(stats.main_process()), unix_offset_(run.unix_offset) {
  if (main_ == nullptr || main_->steps.list.empty()) return;
  // An exception ends the ranges that it passes, so the step that it broke may look whole.
  last_step_begin_ = main_->clock.time(main_->steps.list.back().begin);
  for (const capture::WindowBoundary& boundary : main_->boundaries) {
    if (!boundary.opens) holes_.push_back(main_->clock.time(boundary.ticks));
  }
}

void FailureFinder::on_process(const trace::Process& process) {
  const collector::ProcessStats& found = stats_.processes[index_of(stats_, process)];
  process_ = found.is_outsider ? nullptr : &found;
  const std::optional<wire::UncaughtException>& uncaught = found.ending.exception;
  uncaught_at_ = uncaught ? found.clock.time({uncaught->ticks}) : trace::Time::max();
  last_loss_ = trace::Time::min();
  threads_.clear();
}

void FailureFinder::on_gap(const trace::Gap& gap) {
  if (gap.dropped[wire::Dropped::op] + gap.dropped[wire::Dropped::end] == 0) return;
  last_loss_ = std::max(last_loss_, gap.end);
  if (process_ == main_) holes_.push_back(gap.begin);
}

void FailureFinder::on_op(const trace::Op& op) {
  if (process_ == nullptr || op.inferred || op.call->async) return;
  if (op.unfinished) {
    has_open_ops_ = true;
    threads_[op.thread.tid].open.push_back(
        {op.call, op.cause, op.begin, op.end, OpOutcome::unfinished});
    return;
  }
  // The ops that a process died in come last. Any before that have only lost their ends.
  if (std::exchange(has_open_ops_, false)) {
    for (auto& [tid, thread] : threads_) thread.open.clear();
  }
  if (!is_torch_operator(*op.call) || op.straddles >= trace::Straddles::end) return;
  const bool has_raised = op.result->coverage() == trace::Coverage::missing;
  const bool is_inner = std::ranges::any_of(
      op.ancestors, [](const trace::Ancestor& outer) { return is_torch_operator(*outer.call); });
  if (is_inner && !has_raised) return;

  if (threads_.size() > kMostFollowedThreads)
    std::erase_if(threads_, [&](const auto& one) { return one.first != process_->process.pid; });
  Thread& thread = threads_[op.thread.tid];
  const SeenOp seen{op.call, op.cause, op.begin, op.end,
                    has_raised ? OpOutcome::raised : OpOutcome::ended};
  if (is_inner) {
    if (!thread.inner_raise || thread.inner_raise->begin < op.begin) thread.inner_raise = seen;
    return;
  }
  ++thread.ops;
  if (op.begin > uncaught_at_ || is_in_exit_handler(thread, op)) return;
  if (thread.recent.size() == kLastOps) thread.recent.pop_front();
  thread.recent.push_back(seen);
  if (has_raised) {
    add_raise(op.thread.tid, thread, seen);
  } else if (thread.raise && have_same_stack(thread.raise->ops.back().cause, op.cause)) {
    // The line has run again, so something caught that exception.
    thread.raise->link = RaiseLink::none;
  }
}

// Python calls its exit handlers with no frame around them, once the script's own has returned.
bool FailureFinder::is_in_exit_handler(Thread& thread, const trace::Op& op) const {
  if (!has_called_exit(*process_) || op.begin < last_step_begin_) return false;
  const trace::Frame* const root = python_root_of(op.cause.stack);
  if (root == nullptr) return false;
  const bool is_script = root->function == "<module>" || root->function == "_run_module_as_main";
  thread.has_run_script |= is_script;
  return thread.has_run_script && !is_script;
}

// Clean-up code may raise and catch too, and must not take the place of the op that failed.
void FailureFinder::add_raise(std::int32_t tid, Thread& thread, const SeenOp& op) const {
  const RaiseLink link = link_of(tid, op);
  if (thread.raise && thread.raise->link > link) return;
  thread.raise = {thread.recent, std::nullopt, link, thread.ops};
  if (thread.inner_raise && thread.inner_raise->begin >= op.begin)
    thread.raise->innermost = thread.inner_raise;
}

RaiseLink FailureFinder::link_of(std::int32_t tid, const SeenOp& op) const {
  const std::vector<wire::TracebackFrame>& traceback = process_->ending.traceback;
  const auto find = [&](const trace::Frame* frame) {
    return std::ranges::find_if(traceback, [&](const wire::TracebackFrame& one) {
      return frame != nullptr && one.line == frame->line && one.file == frame->file;
    });
  };
  const auto caller = find(python_frame_of(op.cause.stack));
  if (caller == traceback.end()) return RaiseLink::none;
  // The script may have reached that line earlier by another way. A long traceback lacks its root.
  const trace::Frame* const root = python_root_of(op.cause.stack);
  if (tid == process_->ending.exception_tid && traceback.size() < wire::kMostTracebackFrames &&
      root != nullptr && find(root) == traceback.end())
    return RaiseLink::none;
  return caller->depth == 0 ? RaiseLink::same : RaiseLink::context;
}

void FailureFinder::drop_unrelated(std::int32_t tid, Thread& thread) const {
  const collector::ExitStats& ending = process_->ending;
  // A thread that is still at work as its process exits has no part in that.
  if (has_called_exit(*process_) || ending.exception || process_->dropped_ends > 0 ||
      why_cut_short(stats_, *process_))
    thread.open.clear();
  // Neither has a worker that is stopped in an op which it began after the failure.
  if (!thread.open.empty() && thread.open.front().begin > failed_at_) thread.open.clear();
  if (!thread.raise) return;
  const SeenOp& op = thread.raise->ops.back();
  const bool is_main_thread = process_ == main_ && tid == process_->process.pid;
  const bool is_recent =
      op.begin >= last_step_begin_ ||
      (!is_main_thread && thread.ops - thread.raise->ordinal < kMostOpsAfterRaise);
  const bool is_other_exception =
      ending.exception && tid == ending.exception_tid && python_frame_of(op.cause.stack) != nullptr;
  const bool was_caught =
      thread.raise->link == RaiseLink::none &&
      (is_other_exception || thread.is_in_operator() || (is_main_thread && was_killed(stats_)));
  if (!is_recent || was_caught || op.end > failed_at_) thread.raise.reset();
}

std::int32_t FailureFinder::leading_tid() const {
  const auto weight_of = [&](const auto& entry) {
    const auto& [tid, thread] = entry;
    return std::tuple(thread.raise ? thread.raise->link : RaiseLink::none, thread.is_in_operator(),
                      tid == main_->ending.exception_tid,
                      thread.recent.empty() ? trace::Time::min() : thread.recent.back().end);
  };
  const auto leader = std::ranges::max_element(threads_, {}, weight_of);
  return leader != threads_.end() ? leader->first : main_->process.pid;
}

FinalOp FailureFinder::describe(const SeenOp& op) const {
  const std::optional<SourceLocation> location =
      SourceLocation::of(&process_->sources, op.cause.blamed());
  return {op.call->op->name, shapes_text(op.call->inputs),
          location ? std::optional(location->own) : std::nullopt,
          op.cause.backward && (op.cause.forward || !location), op.outcome};
}

void FailureFinder::find_step(trace::Time time, ThreadEnding& ending) const {
  trace::Time latest_end = trace::Time::min();
  for (const collector::Step& step : main_->steps.list) {
    const trace::Time end = main_->clock.time(step.end);
    if (main_->clock.time(step.begin) > time || end < latest_end) continue;
    latest_end = end;
    ending.is_step_whole = time < end;
    ending.step = step.number + (ending.is_step_whole ? 0 : 1);
  }
  // Any number of steps may have passed in a hole.
  if (std::ranges::any_of(holes_, [&](trace::Time at) { return at >= latest_end && at <= time; }))
    ending.step.reset();
}

ThreadEnding FailureFinder::describe(std::int32_t tid, const Thread& thread) const {
  ThreadEnding ending{.rank = stats_.rank ? std::optional(stats_.rank->rank) : std::nullopt,
                      .pid = process_->process.pid,
                      .tid = tid,
                      .is_main_process = process_ == main_,
                      .exit = process_->ending.exit};
  const std::deque<SeenOp>* last_ops = &thread.recent;
  if (const std::optional<SeenRaise>& raise = thread.raise) {
    ending.raised = {describe(raise->ops.back()), std::nullopt, raise->link,
                     thread.ops - raise->ordinal};
    const auto follows = [&](trace::Time time) { return time >= raise->ops.back().end; };
    ending.raised->lacks_later_ops = follows(last_loss_) || std::ranges::any_of(holes_, follows);
    if (raise->innermost) ending.raised->innermost = describe(*raise->innermost);
    if (raise->link != RaiseLink::none) last_ops = &raise->ops;
  }
  for (const SeenOp& op : *last_ops) ending.last_ops.push_back(describe(op));
  for (const SeenOp& op : thread.open | std::views::reverse) ending.inside.push_back(describe(op));

  if (thread.raise) {
    find_step(thread.raise->ops.back().begin, ending);
  } else if (!failure_.cut_short) {
    find_step(std::min(uncaught_at_, process_->clock.end()), ending);
  }
  return ending;
}

void FailureFinder::end_main_process() {
  const std::int32_t tid = leading_tid();
  const Thread& thread = threads_[tid];
  failed_at_ = std::min(uncaught_at_, main_->clock.end());
  failure_.time = unix_offset_ + std::min(uncaught_at_, main_->clock.end() - kExitLag);
  if (thread.raise) failure_.time = unix_offset_ + thread.raise->ops.back().end;
  failure_.cut_short = why_cut_short(stats_, *main_);
  const bool has_cause = thread.raise && thread.raise->link != RaiseLink::none;
  if (!thread.recent.empty() && last_loss_ > thread.recent.back().end && !has_cause)
    failure_.cut_short = "its last ops were dropped";
  ThreadEnding& ending = failure_.threads.emplace_back(describe(tid, thread));
  if (const auto& uncaught = main_->ending.exception)
    ending.exception = exception_of(*main_, uncaught->type);
  threads_.erase(tid);
}

void FailureFinder::on_process_end() {
  if (process_ == nullptr) return;
  for (auto& [tid, thread] : threads_) drop_unrelated(tid, thread);
  if (process_ == main_) end_main_process();
  const auto& uncaught = process_->ending.exception;
  const bool shows_exception = process_ != main_ && uncaught && uncaught_at_ <= failed_at_;
  if (shows_exception) threads_.try_emplace(process_->ending.exception_tid);
  for (const auto& [tid, thread] : threads_) {
    const bool has_exception = shows_exception && tid == process_->ending.exception_tid;
    if (failure_.threads.size() == kMostThreadEndings) break;
    if (!has_exception && !thread.raise && !thread.is_in_operator()) continue;
    ThreadEnding& ending = failure_.threads.emplace_back(describe(tid, thread));
    if (has_exception) ending.exception = exception_of(*process_, uncaught->type);
  }
}

std::optional<RankFailure> FailureFinder::report() const {
  if (main_ == nullptr || main_->is_outsider) return std::nullopt;
  const std::optional<wire::ExitStatus>& exit = main_->ending.exit;
  const bool ended_well = exit && exit->has_exited != 0 && exit->status == 0;
  return stats_.rank && ended_well ? std::nullopt : std::optional(failure_);
}

}  // namespace optap::tools
