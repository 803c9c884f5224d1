#include "collector/scan/call_steps.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "formats/wire/step_rule.hpp"

namespace optap::collector {
namespace {

using namespace std::chrono_literals;
using trace::StepKind;
using wire::CallEdge;

/// Python needs less between two ops that follow a call.
constexpr trace::Time kPause = 1ms;
/// Only the shapes can show that a thread was not idle for so long.
constexpr trace::Time kLongPause = 100ms;
/// A step that never ends holds back no more than so many others.
constexpr std::size_t kMostHeldSteps = 4096;
constexpr std::size_t kMostModels = 256;

Ticks after(Ticks ticks) {
  return {ticks.count + 1};
}

wire::ModelCall verdict_of(CallEdge edge) {
  return {.edge = static_cast<std::uint64_t>(edge)};
}

}  // namespace

CallSteps::CallSteps(Options options) : options_(std::move(options)) {
  if (options_.reads_stacks) stacks_.emplace(options_.marker);
}

CallSteps::Thread& CallSteps::thread_at(capture::ThreadIndex index) {
  return threads_[index];
}

trace::Time CallSteps::time_between(Ticks from, Ticks to) const {
  const double ticks = to > from ? static_cast<double>(to.count - from.count) : 0;
  return trace::Time(static_cast<std::int64_t>(std::min(ticks * tick_length_, 0x1p56)));
}

void CallSteps::on_begin(const capture::Begin& begin) {
  if (!is_off_) begin_op(thread_at(begin.thread), begin, nullptr);
}

void CallSteps::on_end(const capture::End& end) {
  if (is_off_) return;
  Thread& thread = thread_at(end.thread);
  if (end.unfinished || end.straddles) cut_off(thread, end.ticks, end.unfinished);
  end_op(thread, end.above, end.ticks);
}

void CallSteps::on_ops(const capture::OpBatch& batch) {
  if (is_off_) return;
  const capture::EndTarget target = batch.end_target();
  Thread& thread = thread_at(target.thread);
  // Plain ops inside an operator are only counted, since most are over within the batch.
  std::size_t inner = 0;
  const auto open_inner = [&] {
    for (; inner > 0; --inner) thread.open.push().kind = Frame::Kind::inner;
  };
  for (const capture::OpRecord& record : batch.records) {
    const capture::OpForm& form = *record.form;
    if (record.is_begin && record.is_plain && thread.in_operator) {
      ++inner;
      if (form.shape_role != trace::ShapeRole::none)
        add_shapes(thread, **form.call, &form, record.sequence);
    } else if (record.is_begin) {
      open_inner();
      begin_op(thread,
               {batch.thread, record.ticks, record.sequence, *form.call, capture::kNoOperands,
                *record.stack},
               &form);
    } else if (inner > 0) {
      --inner;
    } else {
      end_op(thread, target.above, record.ticks);
    }
  }
  open_inner();
}

void CallSteps::begin_op(Thread& thread, const capture::Begin& begin, const capture::OpForm* form) {
  const trace::Call& call = *begin.call;
  Frame frame{.begin = begin.ticks};
  if (!thread.in_operator && !call.async) begin_outer_op(thread, begin, frame);
  thread.open.push() = frame;
  if (call.op->shape_role != trace::ShapeRole::none) add_shapes(thread, call, form, begin.sequence);
  if (options_.marker.empty()) {
    is_off_ |= call.op->role == trace::Role::optimizer_step;
  } else if (!frame.is_marker && !thread.in_marker && call.op->name == options_.marker) {
    is_off_ |= !call.may_be_range() || !begin.straddles;
  }
}

void CallSteps::begin_outer_op(Thread& thread, const capture::Begin& begin, Frame& frame) {
  const trace::Call& call = *begin.call;
  const bool is_range = call.may_be_range() && call.op->role != trace::Role::aten &&
                        call.op->role != trace::Role::backward_node;
  const std::optional<wire::ModelCall> verdict = verdict_on(thread, begin);
  if (verdict && thread.step && !verdict->is(CallEdge::joins_step)) thread.step->is_in_call = false;
  note_activity(thread, begin.ticks, true);
  if (verdict) follow(thread, begin, *verdict);

  if (is_range) {
    frame.kind = Frame::Kind::range;
    frame.is_marker = verdict && has_marker_range_;
    frame.is_loader = call.op->name.starts_with(wire::kLoaderPrefix);
    frame.outer_floor = std::exchange(thread.floor, after(begin.ticks));
    thread.in_marker |= frame.is_marker;
    ++thread.ranges;
    // The batch is the next step's.
    if (frame.is_loader && thread.step && !thread.step->is_in_call) thread.step->has_paused = true;
    return;
  }
  frame.kind = Frame::Kind::outer_operator;
  thread.in_operator = true;
  thread.in_backward = frame.is_backward = call.op->role == trace::Role::backward_node;
  marker_holds_model_ |= thread.in_marker && begin.stack && begin.stack->module_frame != nullptr;
  if (!frame.is_backward) return;
  models_.has_trained = true;
  // On a GPU, the thread of the step waits for another that runs its backward pass.
  Thread& stepping = thread.step || !latest_thread_ ? thread : thread_at(*latest_thread_);
  if (!stepping.step) return;
  stepping.shapes.add_backward(models_);
  stepping.step->has_paused = false;
}

void CallSteps::add_shapes(Thread& thread, const trace::Call& call, const capture::OpForm* form,
                           std::int64_t sequence) {
  if (!thread.step || thread.in_backward) return;
  const trace::ShapeRole role = call.op->shape_role;
  const bool follows_call = role == trace::ShapeRole::selection || role == trace::ShapeRole::loss;
  if (thread.step->is_in_call || follows_call)
    thread.shapes.add(call, form, sequence >= 0, models_);
}

void CallSteps::note_activity(Thread& thread, Ticks ticks, bool is_idle_before) const {
  const trace::Time idle = is_idle_before ? time_between(thread.last_edge, ticks) : trace::Time{};
  thread.last_edge = std::max(thread.last_edge, ticks);
  if (idle <= kPause) return;
  thread.busy_since = ticks;
  if (idle > kLongPause) thread.loader.reset();
  if (thread.step && !thread.step->is_in_call) thread.step->has_paused = true;
}

std::optional<wire::ModelCall> CallSteps::verdict_on(Thread& thread, const capture::Begin& begin) {
  const std::optional<wire::ModelCall> jobs = std::exchange(thread.verdict, std::nullopt);
  if (!options_.marker.empty()) {
    if (std::optional<wire::ModelCall> marker = verdict_on_marker(thread, begin)) return marker;
    if (has_marker_range_) return std::nullopt;
  }
  // The stacks must be followed all along, since the job may withdraw its verdicts.
  std::optional<wire::ModelCall> own =
      stacks_ ? stacks_->add(begin, time_between(thread.call_end, begin.ticks)) : std::nullopt;
  if (has_verdicts_) return jobs;
  if (!own || !own->is(CallEdge::begins_step)) return own;
  // A window's first op may be anywhere in a call.
  if (begin.straddles || (has_windows_ && thread.last_edge == Ticks{}))
    return verdict_of(CallEdge::begins_partial_step);
  own->step = next_number_;
  return own;
}

std::optional<wire::ModelCall> CallSteps::verdict_on_marker(const Thread& thread,
                                                            const capture::Begin& begin) {
  if (!begin.call->may_be_range() || begin.call->op->name != options_.marker || thread.in_marker)
    return std::nullopt;
  if (!std::exchange(has_marker_range_, true)) forget_steps();
  // A loop that moves between threads never has two markers open.
  has_concurrent_markers_ |=
      std::ranges::any_of(threads_, [](const auto& other) { return other.second.in_marker; });
  wire::ModelCall verdict =
      verdict_of(begin.straddles ? CallEdge::begins_partial_step : CallEdge::begins_step);
  verdict.step = next_number_;
  return verdict;
}

void CallSteps::follow(Thread& thread, const capture::Begin& begin,
                       const wire::ModelCall& verdict) {
  if (verdict.is(CallEdge::joins_step) && thread.step) {
    thread.step->is_in_call = true;
    thread.step->has_paused = false;
  }
  if (verdict.is(CallEdge::begins_partial_step)) {
    end_step(thread);
    thread.previous.reset();
  }
  if (!verdict.is(CallEdge::begins_step)) return;
  end_step(thread);
  auto model = std::ranges::find(model_ids_, verdict.model);
  if (model == model_ids_.end() && model_ids_.size() < kMostModels)
    model = model_ids_.insert(model, verdict.model);

  OpenStep& step = thread.step.emplace(OpenStep{});
  step.number = verdict.step;
  step.begin = begin.ticks;
  step.thread = begin.thread;
  step.form.model = static_cast<std::uint16_t>(model - model_ids_.begin());
  step.level = thread.ranges;
  step.earliest = std::max(thread.floor, thread.previous ? after(thread.previous->end) : Ticks{});
  step.busy_since = thread.busy_since;
  if (const auto loader = std::exchange(thread.loader, std::nullopt))
    std::tie(step.loader_begin, step.in_loader) = *loader;
  for (Frame& frame : thread.open) ++frame.steps;
  next_number_ = verdict.step + 1;
  latest_thread_ = begin.thread;
}

void CallSteps::end_op(Thread& thread, std::uint32_t above, Ticks ticks) {
  if (above >= thread.open.size()) return;
  const Frame frame = thread.open.from_top(above);
  const auto is_range = [](const Frame& one) { return one.kind == Frame::Kind::range; };
  const auto ranges_inside = static_cast<std::size_t>(
      std::count_if(thread.open.end() - above, thread.open.end(), is_range));
  thread.open.remove(above);
  if (frame.kind == Frame::Kind::inner) return;
  if (frame.kind == Frame::Kind::range) {
    has_interleaved_markers_ |= frame.is_marker && ranges_inside > 0;
    end_range(thread, frame, --thread.ranges - ranges_inside, ticks);
  } else {
    thread.in_operator = thread.in_backward = false;
    Thread& stepping =
        frame.is_backward && !thread.step && latest_thread_ ? thread_at(*latest_thread_) : thread;
    note_activity(stepping, ticks, false);
    if (stepping.step) {
      (frame.is_backward ? stepping.step->backward_so_far : stepping.step->forward_so_far) +=
          ticks.count - frame.begin.count;
    }
  }
  if (!thread.step || thread.step->has_paused) return;
  OpenStep& step = *thread.step;
  if (step.is_in_call) thread.call_end = ticks;
  if (thread.ranges != step.level || thread.in_operator) return;
  step.end = ticks;
  step.in_forward = step.forward_so_far;
  step.in_backward = step.backward_so_far;
}

void CallSteps::end_range(Thread& thread, const Frame& frame, std::size_t level, Ticks ticks) {
  const bool is_around_step = thread.step && level < thread.step->level;
  if (is_around_step) thread.step->is_in_call = false;
  note_activity(thread, ticks, !frame.is_loader);
  const bool is_in_order = level == thread.ranges;
  thread.floor =
      frame.steps == 0 && !frame.is_marker && is_in_order ? frame.outer_floor : after(ticks);
  if (frame.is_loader && !(thread.step && thread.step->is_in_call))
    thread.loader = {frame.begin, ticks.count - frame.begin.count};
  if (frame.is_marker) thread.in_marker = false;
  if (!thread.step) return;
  OpenStep& step = *thread.step;
  if (frame.is_marker) step.is_in_call = false;
  if (!is_around_step) return;
  // A range that holds just this step, and no pause, is part of it.
  if (frame.steps != 1 || step.has_paused || !is_in_order || frame.begin < step.busy_since)
    return end_step(thread);
  step.begin = frame.begin;
  step.level = level;
  step.earliest =
      std::max(frame.outer_floor, thread.previous ? after(thread.previous->end) : Ticks{});
}

void CallSteps::end_step(Thread& thread) {
  if (!thread.step) return;
  OpenStep step = *std::exchange(thread.step, std::nullopt);
  const std::uint16_t model = step.form.model;
  step.form = thread.shapes.take(models_);
  step.form.model = model;
  const std::optional<Step> previous = std::exchange(thread.previous, std::nullopt);
  if (step.end <= step.begin) return;

  if (step.loader_begin >= step.earliest) {
    step.begin = std::min(step.begin, step.loader_begin.value_or(step.begin));
  } else {
    step.in_loader = 0;
  }
  // Training never waits for work, and nor does a sequence that is being generated.
  const bool is_next = previous && previous->number + 1 == step.number;
  const bool goes_on = previous &&
                       (step.form.kind == StepKind::decode || step.form.kind == StepKind::mixed) &&
                       (thread.shapes.continues_sequence() ||
                        (is_next && time_between(previous->end, step.begin) < kLongPause));
  if (goes_on || (is_next && step.form.kind == StepKind::train))
    step.begin = std::min(step.begin, step.earliest);
  if (goes_on && !previous->form.generates() && previous->form.tokens > 0) {
    const auto before = std::find_if(ended_.rbegin(), ended_.rend(), [&](const CallStep& one) {
      return one.thread == step.thread;
    });
    if (before != ended_.rend() && before->form.kind != StepKind::train)
      before->form.kind = StepKind::prefill;
  }
  thread.previous = step;
  ended_.push_back(step);
}

void CallSteps::cut_off(Thread& thread, Ticks ticks, bool is_last) {
  if (!thread.step) return;
  const OpenStep& step = *thread.step;
  const trace::Time least = step.is_in_call ? kLongPause : is_last ? trace::Time::min() : kPause;
  if (step.number < counted_ || step.has_paused ||
      (is_between_ops(thread) && time_between(thread.last_edge, ticks) > least))
    return end_step(thread);
  drop_step(thread);
}

void CallSteps::drop_step(Thread& thread) {
  thread.step.reset();
  thread.previous.reset();
  thread.shapes = {};
}

bool CallSteps::is_between_ops(const Thread& thread) {
  return thread.step && !thread.in_operator &&
         (thread.ranges <= thread.step->level || !thread.step->is_in_call);
}

void CallSteps::forget_steps() {
  ended_.clear();
  next_number_ = 0;
  for (auto& [index, thread] : threads_) drop_step(thread);
}

void CallSteps::on_record(const capture::Record& record) {
  if (is_off_) return;
  if (const auto* const metadata = std::get_if<capture::Metadata>(&record)) {
    on_metadata(*metadata);
  } else if (const auto* const sample = std::get_if<capture::ClockSample>(&record)) {
    // Until a second sample comes, a processor's counter is taken to run at 2.5 GHz.
    const bool counts_nanoseconds =
        std::chrono::abs(sample->monotonic - trace::Time(static_cast<std::int64_t>(
                                                 sample->ticks.count % (1ULL << 62)))) < 1s;
    if (!origin_) tick_length_ = counts_nanoseconds ? 1 : 0.4;
    if (!origin_) origin_ = *sample;
    if (sample->ticks > origin_->ticks && sample->monotonic > origin_->monotonic) {
      tick_length_ = static_cast<double>((sample->monotonic - origin_->monotonic).count()) /
                     static_cast<double>(sample->ticks.count - origin_->ticks.count);
    }
  } else if (const auto* const gap = std::get_if<capture::Gap>(&record)) {
    // The begin of the next step may be among what is lost.
    if (gap->loses_ops()) drop_step(thread_at(gap->thread));
  } else if (const auto* const exit = std::get_if<capture::ThreadExit>(&record)) {
    Thread& thread = thread_at(exit->thread);
    const bool is_cut_off = thread.step && thread.step->is_in_call && has_failed_;
    if (is_between_ops(thread) && !is_cut_off) end_step(thread);
    if (thread.open.empty() && !thread.step) threads_.erase(exit->thread);
    if (stacks_) stacks_->end_thread(exit->thread);
  } else if (const auto* const boundary = std::get_if<capture::WindowBoundary>(&record)) {
    on_boundary(*boundary);
  }
}

void CallSteps::on_metadata(const capture::Metadata& metadata) {
  const wire::MetadataRecord& record = metadata.record;
  if (stacks_) stacks_->add(record);
  if (const auto* const exit = std::get_if<wire::ExitStatus>(&record))
    may_end_in_call_ = exit->has_exited == 0;
  has_failed_ |= std::holds_alternative<wire::UncaughtException>(record);
  if (options_.serves == 0) return;

  if (const auto* const ended = std::get_if<wire::StepEnded>(&record)) counted_ = ended->steps;
  if (const auto* const marker = std::get_if<wire::StepMarker>(&record)) {
    is_off_ |= options_.marker.empty();
    Thread& thread = thread_at(metadata.thread);
    if (!thread.step || !thread.in_marker) return;
    thread.step->number = marker->step;
    next_number_ = marker->step + 1;
  }
  const auto* const verdict = std::get_if<wire::ModelCall>(&record);
  if (verdict == nullptr || (verdict->serves & options_.serves) == 0) return;
  if (verdict->is(CallEdge::withdraws)) {
    expects_optimizer_ = options_.marker.empty();
    has_verdicts_ = false;
    is_off_ = expects_optimizer_ && !stacks_;
  } else if (!expects_optimizer_ && !has_marker_range_) {
    if (!std::exchange(has_verdicts_, true)) forget_steps();
    thread_at(metadata.thread).verdict = *verdict;
  }
}

void CallSteps::on_boundary(const capture::WindowBoundary& boundary) {
  has_windows_ = true;
  for (auto& [index, thread] : threads_) {
    if (!boundary.opens) cut_off(thread, boundary.ticks, false);
    thread = {.open = std::move(thread.open),
              .ranges = thread.ranges,
              .in_operator = thread.in_operator,
              .in_marker = thread.in_marker};
  }
  counted_ = 0;
  // A window of a training job may show neither its optimizer nor any verdict.
  if (options_.marker.empty() && !has_verdicts_) forget_steps();
  stacks_.reset();
  if (options_.reads_stacks && !options_.marker.empty()) stacks_.emplace(options_.marker);
}

bool CallSteps::are_the_steps() const {
  if (is_off_) return false;
  if (has_marker_range_)
    return has_concurrent_markers_ || (marker_holds_model_ && !models_.has_trained);
  return (has_verdicts_ || next_number_ > 0) &&
         !(expects_optimizer_ && (has_windows_ || models_.has_trained));
}

std::vector<Step> CallSteps::all_steps() const {
  CallSteps last(Options{});
  last.models_ = models_;
  last.ended_ = ended_;
  last.tick_length_ = tick_length_;
  for (auto [index, thread] : threads_) {
    const bool is_cut_off =
        thread.step && thread.step->is_in_call && (may_end_in_call_ || has_failed_);
    if (is_between_ops(thread) && !is_cut_off) last.end_step(thread);
  }
  std::vector<Step> steps(last.ended_.begin(), last.ended_.end());
  if (has_windows_) {
    std::ranges::stable_sort(steps, {}, &Step::begin);
    return steps;
  }
  std::ranges::stable_sort(steps, {}, &Step::number);
  // In a capture of format 2, each thread has counted its own markers.
  if (std::ranges::adjacent_find(steps, {}, &Step::number) != steps.end()) {
    std::ranges::stable_sort(steps, {}, &Step::begin);
    for (std::uint64_t number = 0; Step& step : steps) step.number = number++;
  }
  return steps;
}

void CallSteps::end_quiet_steps(Ticks since,
                                const std::function<bool(capture::ThreadIndex)>& in_call) {
  for (auto& [index, thread] : threads_) {
    if (is_between_ops(thread) && thread.last_edge < since &&
        !(thread.step->is_in_call && in_call(index)))
      end_step(thread);
  }
}

std::vector<CallStep> CallSteps::take_ended(Ticks until) {
  std::uint64_t first_open = UINT64_MAX;
  for (const auto& [index, thread] : threads_) {
    if (thread.step && ended_.size() < kMostHeldSteps && until.count != UINT64_MAX)
      first_open = std::min(first_open, thread.step->number);
  }
  std::ranges::stable_sort(ended_, {}, &Step::number);
  const auto held = std::ranges::find_if(
      ended_, [&](const CallStep& step) { return step.end >= until || step.number > first_open; });
  std::vector<CallStep> taken(ended_.begin(), held);
  ended_.erase(ended_.begin(), held);
  return taken;
}

const CallStep* CallSteps::latest_open() const {
  const auto found = latest_thread_ ? threads_.find(*latest_thread_) : threads_.end();
  return found != threads_.end() && found->second.step ? &*found->second.step : nullptr;
}

bool CallSteps::is_in_op() const {
  const CallStep* const step = latest_open();
  return step != nullptr && !is_between_ops(threads_.at(step->thread));
}

}  // namespace optap::collector
