#include "collector/scan/step_meter.hpp"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>
#include <ranges>
#include <utility>

#include "formats/trace/samples.hpp"
#include "formats/wire/step_rule.hpp"

namespace optap::collector {
namespace {

using trace::CausePart;

/// By then the looks and stalls of a step have come.
constexpr std::chrono::milliseconds kLookDelay{100};
/// A step with so many looks is split by its own.
constexpr std::uint32_t kFewestOwnLooks = 4;
/// A job that does so more often has changed, and does not evaluate.
constexpr std::uint32_t kMostEvaluationsInARow = 2;
/// A call that outlasts so many has the causes of only its last part.
constexpr std::size_t kMostStretches = 1 << 14;

double ticks_between(capture::Ticks from, capture::Ticks to) {
  return to > from ? static_cast<double>(to.count - from.count) : 0;
}

capture::Ticks ticks_before(capture::Ticks ticks, double length) {
  const auto count = static_cast<double>(ticks.count);
  return {length < count ? ticks.count - static_cast<std::uint64_t>(length) : 0};
}

double sum_of_ticks(std::span<const double> ticks) {
  return std::accumulate(ticks.begin(), ticks.end(), 0.0);
}

}  // namespace

StepMeter::StepMeter(std::int32_t pid, capture::ClockSample origin, std::string marker,
                     bool is_recording)
    : origin_(origin),
      is_recording_(is_recording),
      calls_({.marker = std::move(marker), .serves = wire::ModelCall::kHistory}),
      stepping_tid_(pid) {
  calls_.on_record(origin);
  steps_.push_back({.begin = {UINT64_MAX}, .is_recorded = is_recording});
}

void StepMeter::on_begin(const capture::Begin& begin) {
  calls_.on_begin(begin);
  begin_op(threads_[begin.thread], *begin.call, begin.ticks, begin.stack);
}

void StepMeter::on_end(const capture::End& end) {
  calls_.on_end(end);
  end_op(threads_[end.thread], end.above, end.ticks);
}

void StepMeter::on_ops(const capture::OpBatch& batch) {
  calls_.on_ops(batch);
  const capture::EndTarget target = batch.end_target();
  Thread& thread = threads_[target.thread];
  // Plain ops inside an operator change nothing, and most are over within the batch.
  std::size_t inner = 0;
  const auto open_inner = [&] {
    for (; inner > 0; --inner) thread.open.push() = thread.inside;
  };
  for (const capture::OpRecord& record : batch.records) {
    if (record.is_begin && record.is_plain && thread.inside.in_operator) {
      ++inner;
    } else if (record.is_begin) {
      open_inner();
      begin_op(thread, **record.form->call, record.ticks, *record.stack);
    } else if (inner > 0) {
      --inner;
    } else {
      end_op(thread, target.above, record.ticks);
    }
  }
  open_inner();
}

void StepMeter::begin_op(Thread& thread, const trace::Call& call, Ticks ticks,
                         const trace::Stack& stack) {
  const trace::Operator& op = *call.op;
  const Frame outer = thread.inside;
  Frame frame{outer.part, call.async, false, outer.in_operator || !call.may_be_range()};
  if (call.async || (call.may_be_range() && op.role == trace::Role::other)) {
    frame.is_transfer = op.name.starts_with("gloo:") || op.name.starts_with("mpi:");
    open_transfers_ += frame.is_transfer ? 1 : 0;
  }
  if (call.async || outer.part == HostPart::data) {
    // Nothing inside these has a part of its own.
  } else if (op.role == trace::Role::backward_node) {
    frame.part = HostPart::backward;
  } else if (op.role == trace::Role::aten || !call.may_be_range()) {
    if (outer.part == HostPart::other) frame.part = HostPart::forward;
  } else if (op.name.starts_with(wire::kLoaderPrefix)) {
    frame.part = HostPart::data;
  } else if (op.role == trace::Role::optimizer_step ||
             op.name.starts_with("Optimizer.zero_grad#")) {
    frame.part = HostPart::optimizer;
  }
  thread.open.push() = frame;
  if (call.async) return;

  const bool calls_module = !stack || stack->module_frame != nullptr;
  if (frame.part != outer.part) {
    if (frame.part != HostPart::forward || (stack && calls_module)) start_first_step(ticks);
    charge(thread, ticks);
  }
  thread.inside = frame;
  if (frame.part == HostPart::backward && outer.part != HostPart::backward) {
    ++steps_.back().backward_nodes;
    progress_ = std::max(progress_, ticks);
    // What an optimizer's step has run before a backward pass was its closure.
    if (double& optimizer = thread.parts.of(HostPart::optimizer); outer.part == HostPart::optimizer)
      thread.parts.of(HostPart::forward) +=
          std::exchange(optimizer, thread.optimizer_before) - thread.optimizer_before;
  } else if (frame.part == HostPart::optimizer && outer.part != HostPart::optimizer) {
    thread.optimizer_before = thread.parts.of(HostPart::optimizer);
  }
  if (thread.tid == stepping_tid_) progress_ = std::max(progress_, ticks);
  const bool may_be_model =
      frame.part == HostPart::forward || (frame.part == HostPart::optimizer && stack);
  if (frame.in_operator && !outer.in_operator && may_be_model && calls_module) ++thread.module_ops;
}

void StepMeter::end_op(Thread& thread, std::uint32_t above, Ticks ticks) {
  open_transfers_ -= thread.open.from_top(above).is_transfer ? 1 : 0;
  thread.open.remove(above);
  const Frame* const next = thread.open.innermost([](const Frame& one) { return !one.is_async; });
  const Frame inside = next != nullptr ? *next : Frame{};
  if (inside.part != thread.inside.part) charge(thread, ticks);
  thread.inside = inside;
  thread.inside.is_transfer = false;
}

// Any thread may run a step's backward pass. The other parts are those of the thread that ends it.
void StepMeter::charge(Thread& thread, Ticks ticks) {
  Step& step = steps_.back();
  if (std::exchange(thread.step, step.first) != step.first) {
    thread.parts = {};
    thread.optimizer_before = 0;
    thread.module_ops = 0;
  }
  const HostPart part = thread.inside.part;
  (part == HostPart::backward ? step.parts : thread.parts).of(part) +=
      ticks_between(std::max(std::exchange(thread.since, ticks), step.begin), ticks);
}

// Set-up belongs to no step, so the first begins with the first sign of training.
void StepMeter::start_first_step(Ticks ticks) {
  steps_.back().begin = std::min(steps_.back().begin, ticks);
}

void StepMeter::set_recording(bool is_recording, Ticks ticks) {
  is_recording_ = is_recording;
  // A window of steps opens just after one has ended.
  Step& step = steps_.back();
  const bool is_at_start =
      time_of(ticks_between(step.begin, ticks)) < std::chrono::microseconds(200);
  step.is_recorded = is_recording && is_at_start;
}

void StepMeter::on_record(const capture::Record& record) {
  calls_.on_record(record);
  if (const auto* const sample = std::get_if<capture::Sample>(&record)) {
    on_sample(*sample);
  } else if (const auto* const metadata = std::get_if<capture::Metadata>(&record)) {
    on_metadata(*metadata);
  } else if (const auto* const gap = std::get_if<capture::Gap>(&record)) {
    if (gap->loses_ops()) steps_.back().is_recorded = false;
    progress_ = std::max(progress_, gap->end);
  } else if (const auto* const start = std::get_if<capture::ThreadStart>(&record)) {
    if (!start->replaces) threads_.emplace_back();
    const auto index =
        static_cast<capture::ThreadIndex>(start->replaces.value_or(threads_.size() - 1));
    threads_[index] = {.tid = start->info.tid};
    if (start->info.tid == stepping_tid_) stepping_thread_ = index;
  }
}

void StepMeter::on_metadata(const capture::Metadata& metadata) {
  const wire::MetadataRecord& record = metadata.record;
  if (const auto* const counted = std::get_if<wire::CountedStep>(&record)) {
    stepping_thread_ = metadata.thread;
    if (!calls_.are_the_steps()) end_step(threads_[metadata.thread], *counted);
  } else if (const auto* const verdict = std::get_if<wire::ModelCall>(&record)) {
    on_call(metadata, *verdict);
  } else if (std::holds_alternative<wire::TorchLoaded>(record)) {
    sources_.add(record);
  } else if (const auto* const exit = std::get_if<wire::ExitStatus>(&record)) {
    if (exit->has_exited != 0) ending_.status = exit->status;
  } else if (const auto* const exception = std::get_if<wire::UncaughtException>(&record)) {
    ending_.exception = exception->type;
    traceback_.clear();
  } else if (const auto* const frame = std::get_if<wire::TracebackFrame>(&record)) {
    if (frame->depth != 0 || traceback_.size() >= wire::kMostTracebackFrames) return;
    traceback_.push_back(*frame);
    ending_.traceback = nullptr;
    for (const wire::TracebackFrame& one : std::views::reverse(traceback_)) {
      trace::FrameContent content{.function = one.function, .file = one.file};
      content.line = static_cast<std::uint32_t>(one.line);
      ending_.traceback = std::make_shared<trace::Frame>(ending_.traceback, std::move(content));
    }
  }
}

void StepMeter::on_call(const capture::Metadata& metadata, const wire::ModelCall& verdict) {
  if ((verdict.serves & wire::ModelCall::kHistory) == 0) return;
  if (verdict.is(wire::CallEdge::begins_step)) {
    if (!first_call_) first_call_ = verdict.step;
    stepping_thread_ = metadata.thread;
    const std::int32_t tid = threads_[metadata.thread].tid;
    if (std::exchange(stepping_tid_, tid) != tid) last_look_.reset();
  } else if (verdict.is(wire::CallEdge::withdraws)) {
    // The first turn of a training loop has often been taken for a call.
    Step& step = steps_.back();
    withdrawn_ = step.first;
    first_call_.reset();
    if (step.first > 0) step = {.begin = progress_, .is_recorded = is_recording_};
    for (const Stretch& stretch : std::exchange(stretches_, {})) count(stretch, step);
  }
}

// If a full ring has dropped the end of a step, the next end closes both.
void StepMeter::end_step(Thread& thread, const wire::CountedStep& counted) {
  Step& step = steps_.back();
  if (counted.steps <= step.first || counted.steps - step.first > UINT32_MAX / 2) return;
  const Ticks ticks{counted.ticks};
  start_first_step(ticks);
  charge(thread, ticks);
  step.end = ticks;
  step.count = counted.steps - step.first;
  for (const HostPart part : {HostPart::data, HostPart::forward, HostPart::optimizer})
    step.parts.of(part) = thread.parts.of(part);
  if (step.is_recorded) {
    step.evaluates = thread.module_ops > usual_module_ops_ + (usual_module_ops_ / 2) &&
                     step.backward_nodes <= usual_backward_nodes_ + (usual_backward_nodes_ / 4) &&
                     evaluations_in_a_row_ < kMostEvaluationsInARow;
    evaluations_in_a_row_ = step.evaluates ? evaluations_in_a_row_ + 1 : 0;
    if (!step.evaluates) {
      usual_module_ops_ = thread.module_ops;
      usual_backward_nodes_ = step.backward_nodes;
    }
  }
  if (std::exchange(stepping_tid_, thread.tid) != thread.tid) last_look_.reset();
  progress_ = std::max(progress_, ticks);
  steps_.push_back({.first = counted.steps, .begin = ticks, .is_recorded = is_recording_});
}

void StepMeter::add(Stretch stretch) {
  if (calls_.are_the_steps()) {
    if (stretches_.size() == kMostStretches) stretches_.pop_front();
    return stretches_.push_back(std::move(stretch));
  }
  if (stretch.tid != 0 && stretch.tid != stepping_tid_) return;
  for (auto step = steps_.rbegin(); step != steps_.rend() && step->end > stretch.from; ++step)
    count(stretch, *step);
}

void StepMeter::count(const Stretch& stretch, Step& step) {
  const double ticks =
      ticks_between(std::max(stretch.from, step.begin), std::min(stretch.to, step.end));
  const Look& look = stretch.look;
  if (ticks == 0) return;
  if (stretch.cause) {
    step.causes[static_cast<std::size_t>(*stretch.cause)] += ticks;
    if (ticks <= step.longest_stall || !look.stack) return;
    step.longest_stall = ticks;
    step.stall_stack = look.stack;
    return;
  }
  if (look.part != HostPart::data) step.looked[look.in_optimizer ? 1 : 0].of(look.part) += ticks;
  if (look.is_blocked) step.causes[static_cast<std::size_t>(CausePart::blocked)] += ticks;
  if (look.is_awake) step.awake += ticks;
  step.lead += look.line == step.line ? ticks : -ticks;
  if (step.lead >= 0 && look.line != step.line) return;
  step.lead = std::abs(step.lead);
  step.line = look.line;
  step.stack = look.stack;
}

void StepMeter::on_sample(const capture::Sample& sample) {
  const auto add_stall = [&](CausePart cause, std::uint64_t tid, std::uint64_t length) {
    add({static_cast<std::int32_t>(tid),
         ticks_before(sample.ticks, static_cast<double>(length)),
         sample.ticks,
         cause,
         {.stack = sample.stack}});
  };
  if (const auto* const look = std::get_if<capture::ThreadLook>(&sample.reading)) {
    if (std::cmp_equal(look->tid, stepping_tid_)) on_look(sample, *look);
  } else if (const auto* const collection = std::get_if<capture::Collection>(&sample.reading)) {
    add_stall(CausePart::garbage_collection, 0, collection->length);
  } else if (const auto* const wait = std::get_if<capture::GilWait>(&sample.reading)) {
    add_stall(CausePart::gil, wait->tid, wait->length);
  }
}

StepMeter::Look StepMeter::look_of(const capture::Sample& sample, trace::Wait wait) {
  using Awaits = StackRole::Awaits;
  using trace::Wait;
  const StackRole role = roles_.of(sample.stack);
  const Frame inside = stepping_thread_ ? threads_[*stepping_thread_].inside : Frame{};
  Look look{.ticks = sample.ticks,
            .stack = sample.stack,
            .line = role.own != nullptr ? role.own->hash : 0,
            .in_optimizer = inside.part == HostPart::optimizer,
            .in_model = role.in_forward || role.in_backward,
            .is_awake = wait == Wait::none && role.awaits != Awaits::device};
  const bool sleeps = wait != Wait::none && wait != Wait::gil && wait != Wait::stopped;
  if (inside.part == HostPart::data || (inside.part != HostPart::other && inside.in_operator)) {
    look.part = HostPart::data;  // Its time is known, and no part of either split.
  } else if (role.awaits == Awaits::collective || (sleeps && open_transfers_ > 0)) {
    look.part = HostPart::communication;
  } else if (role.in_backward || role.in_forward) {
    look.part = role.in_backward ? HostPart::backward : HostPart::forward;
  }
  // Operators wait for locks and descriptors too, and a paused job does not show when it is in one.
  const bool may_be_in_operator =
      !is_recording_ && !role.in_standard_library && (wait == Wait::lock || wait == Wait::poll);
  look.is_blocked = sleeps && !may_be_in_operator && role.awaits == Awaits::nothing &&
                    !role.in_loader && look.part != HostPart::data &&
                    look.part != HostPart::communication;
  return look;
}

void StepMeter::on_look(const capture::Sample& sample, const capture::ThreadLook& reading) {
  if ((reading.flags & capture::ThreadLook::kEnded) != 0) return last_look_.reset();
  Look look = look_of(sample, static_cast<trace::Wait>(reading.wait));
  const bool in_model = look.part == HostPart::forward || look.part == HostPart::backward;
  if (in_model) start_first_step(look.ticks);
  if (last_look_) {
    // A sleeping thread is seldom stored, and then the next look says for how long it slept on.
    const Ticks woken = ticks_before(look.ticks, static_cast<double>(reading.still_asleep));
    const Ticks change = reading.still_asleep != 0 ? woken : last_look_->ticks;
    add({stepping_tid_, last_look_->ticks, change, std::nullopt, *last_look_});
    add({stepping_tid_, std::max(change, last_look_->ticks), look.ticks, std::nullopt, look});
    const double runnable = static_cast<double>(reading.runnable) * 1e3 / tick_length_;
    add({stepping_tid_, ticks_before(look.ticks, runnable), look.ticks, CausePart::cpu_wait, {}});
    if (in_model && look.is_awake &&
        (!last_look_->stack || last_look_->stack->hash != look.stack->hash)) {
      progress_ = std::max(progress_, look.ticks);
      if (look.part == HostPart::forward) ++steps_.back().forward_moves;
    }
  }
  // Python has no stack while it shuts down, which takes seconds after a large job.
  has_had_stack_ |= look.stack != nullptr;
  if (has_had_stack_ && !look.stack && look.is_awake) without_stack_ = look.ticks;
  ++steps_.back().looks;
  last_look_ = std::move(look);
}

MeteredStep StepMeter::metered(const Step& step) const {
  using capture::HistoryRow;
  const double length = ticks_between(step.begin, step.end);
  PartTicks parts = step.parts;
  if (!step.is_recorded) parts.of(HostPart::forward) = parts.of(HostPart::backward) = 0;
  parts.of(HostPart::other) = std::max(0.0, length - sum_of_ticks(parts));
  const Splits& splits = step.looks >= kFewestOwnLooks ? step.looked : recent_looks_;
  for (const HostPart whole : {HostPart::other, HostPart::optimizer}) {
    const PartTicks& looked = splits[whole == HostPart::optimizer ? 1 : 0];
    const double scale = parts.of(whole) / std::max(sum_of_ticks(looked), 1.0);
    for (const HostPart part : {HostPart::forward, HostPart::backward, HostPart::communication}) {
      if (step.is_recorded && part != HostPart::communication) continue;
      parts.of(part) += looked.of(part) * scale;
      parts.of(whole) -= looked.of(part) * scale;
    }
  }

  MeteredStep result{.row = {.first = step.first,
                             .length = time_of(length),
                             .count = static_cast<std::uint32_t>(step.count)},
                     .stack = step.lead > length / 8 ? step.stack : nullptr,
                     .stall_stack = step.stall_stack};
  trace::HostParts times{};
  trace::CauseParts causes{};
  const auto as_time = [this](double ticks) { return time_of(ticks); };
  std::ranges::transform(parts, times.begin(), as_time);
  std::ranges::transform(step.causes, causes.begin(), as_time);
  result.row.set_times(times, causes);
  // Without ops, an evaluation shows as a long step that moves through forward passes.
  const double forward = parts.of(HostPart::forward);
  const bool evaluates = step.is_recorded
                             ? step.evaluates
                             : result.row.mean() > 2 * usual_length_ && step.forward_moves > 2 &&
                                   forward > std::max(length / 4, 4 * parts.of(HostPart::backward));
  result.row.flags = (step.is_recorded ? HistoryRow::kRecorded : 0) |
                     (last_look_ ? HistoryRow::kSampled : 0) |
                     (evaluates && step.first > 1 ? HistoryRow::kEvaluates : 0) |
                     (step.awake > length / 2 ? HistoryRow::kAwake : 0);
  return result;
}

std::vector<MeteredStep> StepMeter::take_steps(capture::ClockSample now, bool is_final) {
  if (now.ticks > origin_.ticks) {
    tick_length_ = static_cast<double>((now.monotonic - origin_.monotonic).count()) /
                   ticks_between(origin_.ticks, now.ticks);
  }
  calls_.on_record(now);
  const bool has_calls = calls_.are_the_steps();
  std::vector<MeteredStep> complete;
  while (steps_.size() > 1 &&
         (is_final || has_calls ||
          time_of(ticks_between(steps_.front().end, now.ticks)) > kLookDelay)) {
    const Step& step = steps_.front();
    if (step.looks < kFewestOwnLooks) {
      // Each look weighs a little more than the one before it.
      const double fading = step.looks > 0 ? 0.99 : 1;
      for (std::size_t split = 0; split < recent_looks_.size(); ++split) {
        std::ranges::transform(recent_looks_[split], step.looked[split],
                               recent_looks_[split].begin(),
                               [&](double before, double own) { return (before * fading) + own; });
      }
    }
    const capture::HistoryRow& row = complete.emplace_back(metered(step)).row;
    if (!row.has(capture::HistoryRow::kEvaluates)) usual_length_ = row.mean();
    steps_.pop_front();
  }
  if (has_calls) {
    std::ranges::move(take_calls(now.ticks, is_final), std::back_inserter(complete));
  } else {
    calls_.take_ended(now.ticks);  // They are instances of a marker that only ends steps.
  }
  return complete;
}

bool StepMeter::is_looked_at_in_model() const {
  return last_look_ && last_look_->in_model;
}

std::vector<MeteredStep> StepMeter::take_calls(Ticks now, bool is_final) {
  const Ticks settled =
      is_final
          ? Ticks{UINT64_MAX}
          : ticks_before(now, static_cast<double>(trace::Time(kLookDelay).count()) / tick_length_);
  calls_.end_quiet_steps(settled, [&](capture::ThreadIndex thread) {
    return is_final ? ending_.status != 0 : thread == stepping_thread_ && is_looked_at_in_model();
  });
  std::vector<MeteredStep> complete;
  Step& next = steps_.back();
  for (const CallStep& call : calls_.take_ended(settled)) {
    if (call.number < next.first) continue;
    complete.push_back(metered(call, call.end));
    next = {.first = call.number + 1, .begin = call.end, .is_recorded = is_recording_};
    while (!stretches_.empty() && stretches_.front().to < call.begin) stretches_.pop_front();
  }
  return complete;
}

MeteredStep StepMeter::metered(const CallStep& call, Ticks end) const {
  Step step{.first = call.number, .begin = call.begin, .end = end, .is_recorded = true};
  step.parts.of(HostPart::data) = static_cast<double>(call.in_loader);
  step.parts.of(HostPart::forward) = static_cast<double>(call.in_forward);
  step.parts.of(HostPart::backward) = static_cast<double>(call.in_backward);
  step.looks = kFewestOwnLooks;
  for (const Stretch& stretch : stretches_) {
    // A look at the idle time around a call says nothing of it.
    const bool is_beside =
        !stretch.cause && (stretch.look.ticks < call.begin || stretch.look.ticks > end);
    if (!is_beside && (stretch.tid == 0 || stretch.tid == threads_[call.thread].tid))
      count(stretch, step);
  }
  MeteredStep result = metered(step);
  if (!is_recording_) result.row.flags &= ~capture::HistoryRow::kRecorded;
  result.row.set_class(call.form.step_class());
  result.form = call.form;
  return result;
}

MeteredStep StepMeter::present_step(Ticks now) const {
  if (const CallStep* const call = calls_.are_the_steps() ? calls_.latest_open() : nullptr)
    return metered(*call, last_look_ && last_look_->ticks > call->begin ? last_look_->ticks : now);
  Step step = steps_.back();
  step.end = now;
  // A long sleep is seldom stored, so the step is taken only as far as the looks reach.
  if (last_look_ && last_look_->ticks > step.begin) step.end = last_look_->ticks;
  if (stepping_thread_) {
    const Thread& thread = threads_[*stepping_thread_];
    step.parts.of(thread.inside.part) +=
        thread.inside.part == HostPart::other
            ? 0
            : ticks_between(std::max(thread.since, step.begin), step.end);
  }
  return metered(step);
}

trace::Time StepMeter::since_last_step(Ticks now) const {
  if (calls_.are_the_steps()) return since_progress(now);
  return time_of(ticks_between(steps_.back().begin, now));
}

trace::Time StepMeter::since_progress(Ticks now) const {
  if (calls_.are_the_steps() && !calls_.is_in_op() && !is_looked_at_in_model()) return {};
  return time_of(ticks_between(progress_, now));
}

bool StepMeter::is_shutting_down(Ticks now) const {
  return time_of(ticks_between(without_stack_, now)) < std::chrono::milliseconds(500);
}

capture::IncidentFrame StepMeter::own_line(const trace::Stack& stack) const {
  const trace::Frame* const own = sources_.own_line(stack);
  return own != nullptr ? capture::IncidentFrame{own->name(), own->file, own->line}
                        : capture::IncidentFrame{};
}

trace::Time StepMeter::time_of(double ticks) const {
  constexpr double kLongest = 0x1p56;
  return trace::Time(static_cast<std::int64_t>(std::min(ticks * tick_length_, kLongest)));
}

}  // namespace optap::collector
