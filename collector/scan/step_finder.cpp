#include "collector/scan/step_finder.hpp"

#include <algorithm>
#include <charconv>
#include <iterator>

namespace optap::collector {
namespace {

constexpr std::size_t kSurfaceOps = 1 << 16;

bool is_range(const trace::Call& call) {
  if (call.scope != trace::Scope::unknown) return call.scope == trace::Scope::user;
  return call.op->name.find("::") == std::string::npos;
}

/// The N of a ProfilerStep#N.
std::optional<std::uint64_t> step_number(std::string_view name) {
  name.remove_prefix(trace::kStepPrefix.size());
  std::uint64_t number = 0;
  const auto parsed = std::from_chars(name.begin(), name.end(), number);
  return parsed.ec == std::errc{} ? std::optional(number) : std::nullopt;
}

}  // namespace

StepFinder::Thread& StepFinder::thread_at(capture::ThreadIndex index) {
  if (latest_.second == nullptr || latest_.first != index) [[unlikely]] {
    const auto [place, is_new] = threads_.try_emplace(index);
    if (is_new) place->second.evidence = {.start = start_, .first_number = first_number_};
    latest_ = {index, &place->second};
  }
  return *latest_.second;
}

const StepFinder::Frame* StepFinder::holder_of(Thread& thread) {
  return thread.open.innermost([](const Frame& open) { return !open.holds_none; });
}

bool StepFinder::only_counts_plain_ops(capture::ThreadIndex index) {
  Thread& thread = thread_at(index);
  const Frame* const holder = holder_of(thread);
  return (holder != nullptr && (holder->in_marker || holder->in_operator)) ||
         !needs_surface(thread);
}

std::size_t StepFinder::before_marker(std::span<const capture::OpRecord> records) const {
  if (marker_.empty()) return records.size();
  const auto found = std::ranges::find_if(records, [this](const capture::OpRecord& record) {
    return !record.is_plain || (record.is_begin && (*record.form->call)->op->name == marker_);
  });
  return static_cast<std::size_t>(found - records.begin());
}

void StepFinder::count_plain_ops(capture::ThreadIndex index,
                                 std::span<const capture::OpRecord> records) {
  Thread& thread = thread_at(index);
  const Frame* const holder = holder_of(thread);
  if (holder != nullptr && holder->in_backward) return;
  if (holder == nullptr || !holder->in_marker) forward_ops_ += records.size() / 2;
  for (const capture::OpRecord& record : records) {
    if (record.form->shape_role != trace::ShapeRole::none) [[unlikely]] {
      add_shapes(thread, **record.form->call, record.form, record.ticks, record.sequence);
    }
  }
}

void StepFinder::add_shapes(Thread& thread, const trace::Call& call, const capture::OpForm* form,
                            Ticks ticks, std::int64_t sequence) {
  note_backward(thread);
  if (!thread.shapes_since) thread.shapes_since = ticks;
  thread.shapes.add(call, form, sequence >= 0, models_);
}

void StepFinder::note_backward(Thread& thread) {
  if (std::exchange(thread.shapes_backward_ops, backward_ops_) != backward_ops_ &&
      thread.shapes_since)
    thread.shapes.add_backward(models_);
}

void StepFinder::end_piece(Thread& thread, Ticks ticks, bool has_stepped) {
  const bool trains = has_stepped || thread.shapes_backward_ops != backward_ops_;
  note_backward(thread);
  const std::optional<Ticks> since = std::exchange(thread.shapes_since, std::nullopt);
  if (since) pieces_.push_back({*since, ticks, thread.shapes.take(models_)});
  if (!trains || (since && pieces_.back().form.kind == trace::StepKind::train)) return;
  // Every step by an optimizer trains, and a job may have an optimizer for each parameter.
  if (!marker_.empty() || open_step_ranges_ > 0)
    pieces_.push_back({ticks, ticks, {.kind = trace::StepKind::train}});
}

void StepFinder::add_forms(Steps& steps) const {
  for (Step& step : steps.list) {
    if (steps.source == StepSource::optimizer) step.form.kind = trace::StepKind::train;
    for (auto piece = std::ranges::lower_bound(pieces_, step.begin, {}, &Piece::end);
         piece != pieces_.end() && piece->end <= step.end; ++piece) {
      // One that began earlier holds set-up too, which only a backward pass sets apart.
      if (piece->begin >= step.begin || piece->form.kind == trace::StepKind::train)
        step.form = combined(step.form, piece->form);
    }
  }
}

void StepFinder::on_begin(const capture::Begin& begin, const capture::OpForm* form) {
  Thread& thread = thread_at(begin.thread);
  const trace::Call& call = *begin.call;
  const trace::Operator& op = *call.op;
  const Frame* const holder = holder_of(thread);
  const bool in_marker = holder != nullptr && holder->in_marker;
  const bool in_operator = holder != nullptr && holder->in_operator;
  const bool in_backward = holder != nullptr && holder->in_backward;
  const Ticks parent_begin = holder != nullptr ? holder->begin : Ticks{};

  Frame& frame = thread.open.push();
  frame = {.begin = begin.ticks,
           .holds_none = call.async,
           .in_marker = in_marker,
           .in_operator = in_operator || !is_range(call),
           .in_backward = in_backward};
  if (op.role == trace::Role::step) {
    ++open_step_ranges_;
    frame.is_step_range = true;
    if (!begin.straddles) frame.own_step = step_number(op.name);
    frame.holds_none |= frame.own_step.has_value();
    if (frame.own_step) end_piece(thread, {begin.ticks.count - 1}, false);
  } else if (op.role == trace::Role::backward_node) {
    ++backward_ops_;
    frame.in_backward = true;
  } else if (call.scope == trace::Scope::backward && begin.sequence >= 0) {
    lowest_sequence_ = std::min(begin.sequence, lowest_sequence_.value_or(begin.sequence));
  } else if (!in_backward && !in_marker) {
    ++forward_ops_;
  }
  if (op.shape_role != trace::ShapeRole::none && !frame.in_backward)
    add_shapes(thread, call, form, begin.ticks, begin.sequence);
  if (frame.holds_none || in_marker) return;
  if (!in_operator && needs_surface(thread)) note_surface(thread, begin, parent_begin);
  if (marker_.empty() ? op.role == trace::Role::optimizer_step : op.name == marker_)
    open_marker(thread, frame, begin);
}

void StepFinder::on_end(const capture::End& end) {
  Thread& thread = thread_at(end.thread);
  Frame& frame = thread.open.from_top(end.above);
  if (!end.unfinished && !end.straddles) {
    if (frame.is_marker || frame.own_step)
      end_piece(thread, end.ticks, frame.is_marker && marker_.empty());
    if (frame.is_marker) close_marker(thread, frame, end.ticks);
    if (frame.own_step) own_steps_.push_back({*frame.own_step, frame.begin, end.ticks});
  }
  if (!end.unfinished && frame.range != 0) thread.evidence.ranges[frame.range].end = end.ticks;
  if (frame.is_step_range) --open_step_ranges_;
  has_own_steps_ |= frame.own_step.has_value();
  thread.open.remove(end.above);
}

void StepFinder::on_metadata(capture::ThreadIndex index, const wire::MetadataRecord& record) {
  if (!is_jobs_marker_) return;
  if (const auto* const step = std::get_if<wire::StepEnded>(&record)) {
    last_counted_ = {step->ticks};
    if (is_in_partial_step_) start_afresh(last_counted_, step->steps);
  } else if (const auto* const call = std::get_if<wire::ModelCall>(&record)) {
    // The window has counted calls so far, and the numbers start again.
    if (!call->is(wire::CallEdge::withdraws) || (call->serves & wire::ModelCall::kCapture) == 0 ||
        first_number_ == 0)
      return;
    start_afresh(last_counted_, 0);
    is_in_partial_step_ = true;
  } else if (const auto* const verdict = std::get_if<wire::StepMarker>(&record)) {
    Thread& thread = thread_at(index);
    if (thread.open.empty()) return;
    // Only the job can tell that compiled code is an optimizer's step.
    Frame& frame = thread.open.from_top(0);
    if (!frame.in_marker && !frame.holds_none) frame.is_marker = frame.in_marker = true;
    if (frame.is_marker) thread.verdict = *verdict;
    has_verdicts_ = true;
  }
}

void StepFinder::on_thread_exit(capture::ThreadIndex index) {
  Thread& thread = thread_at(index);
  const auto& iterations = thread.evidence.iterations;
  // Those ops only place the start of a loop, and a thread for one later step holds no such start.
  if (iterations.empty() || (iterations.size() == 1 && iterations.front().number > first_number_))
    thread.evidence.surface.clear();
  if (!iterations.empty() || !thread.open.empty()) return;
  if (thread.loops.ops() > busiest_exited_.ops()) busiest_exited_ = std::move(thread.loops);
  threads_.erase(index);
  latest_ = {};
}

void StepFinder::on_boundary(const capture::WindowBoundary& boundary) {
  for (auto& [index, thread] : threads_) {
    // The job has not seen the last turn end, so further optimizers may belong to it.
    StepEvidence& evidence = thread.evidence;
    if (is_jobs_marker_ && !boundary.opens && !evidence.iterations.empty() &&
        evidence.ranges[evidence.iterations.back().first].end > last_counted_)
      evidence.iterations.pop_back();
  }
  std::ranges::copy(current_steps(), std::back_inserter(earlier_));
  start_afresh(boundary.ticks, 0);
  is_in_partial_step_ = true;
}

void StepFinder::start_afresh(Ticks start, std::uint64_t first_number) {
  is_in_partial_step_ = false;
  start_ = start;
  first_number_ = first_number;
  for (auto& [index, thread] : threads_) {
    thread.evidence = {.start = start, .first_number = first_number};
    thread.rule = wire::StepRule();
    for (Frame& frame : thread.open) {
      frame.range = 0;
      frame.is_marker = false;
    }
  }
}

std::vector<Step> StepFinder::current_steps() const {
  if (is_in_partial_step_) return {};
  std::vector<Step> all;
  std::vector<Step> busiest;
  for (const auto& [index, thread] : threads_) {
    std::vector<Step> own = plan_steps(thread.evidence);
    for (Step& step : own) step.thread = index;
    all.insert(all.end(), own.begin(), own.end());
    if (own.size() > busiest.size()) busiest = std::move(own);
  }
  // Threads that pass one loop between them never share a number, and end their steps in order.
  std::ranges::sort(all, {}, &Step::number);
  const auto clash = [](const Step& one, const Step& next) {
    return one.number == next.number || (one.end >= next.end && next.begin < next.end);
  };
  if (std::ranges::adjacent_find(all, clash) != all.end()) all = std::move(busiest);

  std::vector<Step> steps;
  for (const Step* before = nullptr; const Step& step : all) {
    // If the marker before it was dropped, its start is unknown.
    if (step.begin < step.end && (before == nullptr || before->number + 1 == step.number)) {
      steps.push_back(step);
      if (before != nullptr && before->thread != step.thread && before->begin < before->end)
        steps.back().begin = {before->end.count + 1};
    }
    before = &step;
  }
  return steps;
}

Steps StepFinder::steps(const CallSteps& calls) const {
  Steps steps{.has_own_ranges = has_own_steps_,
              .has_interleaved_markers = calls.has_interleaved_markers()};
  if (steps.has_interleaved_markers) return steps;
  const bool has_other_steps = !has_own_steps_ || has_steps_beyond_own_;
  if (has_other_steps && calls.are_the_steps()) {
    steps.list = calls.all_steps();
    steps.are_calls = !steps.list.empty();
    if (steps.are_calls) steps.source = marker_.empty() ? StepSource::model : StepSource::marker;
    return steps;
  }
  if (has_other_steps) {
    steps.list = earlier_;
    std::ranges::copy(current_steps(), std::back_inserter(steps.list));
  }
  if (!steps.list.empty()) {
    steps.source = marker_.empty() ? StepSource::optimizer : StepSource::marker;
  } else if (has_own_steps_) {
    steps.source = StepSource::job;
    steps.list = own_steps_;
  } else {
    const LoopFinder* loops = &busiest_exited_;
    for (const auto& [index, thread] : threads_) {
      if (thread.loops.ops() > loops->ops()) loops = &thread.loops;
    }
    steps.suggestion = loops->marker();
  }
  add_forms(steps);
  return steps;
}

// Only the first two iterations are compared, and the next two show that those are over.
bool StepFinder::needs_surface(const Thread& thread) {
  const StepEvidence& evidence = thread.evidence;
  return evidence.iterations.size() < 4 && evidence.surface.size() < 2 * kSurfaceOps;
}

void StepFinder::note_surface(Thread& thread, const capture::Begin& begin, Ticks parent_begin) {
  const bool has_markers = !thread.evidence.iterations.empty();
  if (!has_markers) thread.loops.add(*begin.call->op, begin.stack);
  auto& surface = thread.evidence.surface;
  if (!has_markers && surface.size() == kSurfaceOps) surface.pop_front();
  surface.push_back({begin.call->op->name_hash, begin.ticks, parent_begin, begin.sequence});
}

// The records do not say which optimizer it is, so the rule goes by lines and passes.
void StepFinder::open_marker(Thread& thread, Frame& frame, const capture::Begin& begin) const {
  frame.is_marker = frame.in_marker = true;
  thread.verdict.reset();
  const std::uint64_t nodes = backward_ops_ - std::exchange(thread.backward_ops, backward_ops_);
  const bool has_forward = std::exchange(thread.forward_ops, forward_ops_) != forward_ops_;
  thread.facts = {.optimizer = marker_.empty() ? 0U : 1U,
                  .site = begin.call->op->name_hash + (begin.stack ? begin.stack->hash : 0),
                  .pass_size = frame.in_backward ? std::uint64_t{has_forward} : nodes,
                  .in_backward = frame.in_backward};
}

void StepFinder::close_marker(Thread& thread, Frame& frame, Ticks end) {
  std::optional<wire::StepMarker> verdict = std::exchange(thread.verdict, std::nullopt);
  if (is_in_partial_step_) {
    if (!is_jobs_marker_) start_afresh(end, earlier_.size());
    return;
  }
  // A full ring has dropped the verdict.
  if (has_verdicts_ && !verdict) return;
  has_steps_beyond_own_ |= verdict && open_step_ranges_ == 0;
  StepEvidence& evidence = thread.evidence;
  if (!verdict) {
    verdict = thread.rule.add(thread.facts);
    verdict->step += evidence.first_number;
  }
  // The window opened after the first of a turn's optimizers, and this is another of that turn.
  if (evidence.iterations.empty() && verdict->step < evidence.first_number)
    return start_afresh(end, evidence.first_number);
  if (evidence.iterations.empty()) evidence.first_sequence = lowest_sequence_;
  add_to_iterations(thread, frame, *verdict);
}

void StepFinder::add_to_iterations(Thread& thread, Frame& frame, const wire::StepMarker& verdict) {
  std::vector<StepEvidence::Iteration>& iterations = thread.evidence.iterations;
  std::vector<StepEvidence::Range>& ranges = thread.evidence.ranges;
  if (verdict.splits != 0 && !iterations.empty() && iterations.back().first != thread.update) {
    const std::uint32_t last = std::exchange(iterations.back().last, thread.before_update);
    iterations.push_back({iterations.back().number + 1, thread.update, last});
  }
  const bool is_new = iterations.empty() || iterations.back().number != verdict.step;
  const bool begins_update = is_new || verdict.begins_update != 0;
  // Of an update with an optimizer for each parameter, only the first and the last matter.
  while (!begins_update && ranges.size() > thread.update + 1 && ranges.back().end)
    ranges.pop_back();

  add_open_ranges(thread, frame);
  if (is_new) iterations.push_back({verdict.step, frame.range, frame.range});
  if (begins_update) {
    thread.update = frame.range;
    thread.before_update = iterations.back().last;
  }
  iterations.back().last = frame.range;
}

void StepFinder::add_open_ranges(Thread& thread, const Frame& marker) {
  std::vector<StepEvidence::Range>& ranges = thread.evidence.ranges;
  std::uint32_t parent = 0;
  for (Frame* frame = thread.open.begin(); frame <= &marker; ++frame) {
    if (frame->holds_none) continue;
    if (frame->range == 0) {
      frame->range = static_cast<std::uint32_t>(ranges.size());
      ranges.push_back(
          {.begin = frame->begin, .parent = parent, .depth = ranges[parent].depth + 1});
    }
    parent = frame->range;
  }
}

}  // namespace optap::collector
