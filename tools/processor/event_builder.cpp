#include "tools/processor/event_builder.hpp"

#include <algorithm>
#include <bit>
#include <string>
#include <type_traits>

namespace optap::tools {

namespace {

using trace::OpId;

const trace::Cause kNoCause;

/// A frame often holds the right one from its last use, and a copy costs two counts.
template <class Pointer>
[[gnu::always_inline]] inline void assign_if_other(Pointer& to, const Pointer& from) {
  if (to != from) to = from;
}

/// The name of a compiled region does not say that it is an optimizer's step, but a marker's record
/// does.
void mark_compiled_optimizer(trace::CallPtr& call) {
  if (!call->op->name.starts_with(wire::kCompiledRegionPrefix)) return;
  auto op = std::make_shared<trace::Operator>(*call->op);
  op->role = trace::Role::optimizer_step;
  auto marked = std::make_shared<trace::Call>(*call);
  marked->op = std::move(op);
  call = std::move(marked);
}

std::string_view text_at(const capture::TrackEvent& record, std::size_t field) {
  return std::get<trace::Text>(record.fields->values()[field].is).bytes;
}

/// Leaves out an argument whose type `trace::Argument` lacks.
void read_arguments(const capture::TrackEvent& record, std::vector<trace::Argument>& arguments) {
  arguments.clear();
  const std::vector<trace::Value>& fields = record.fields->values();
  std::size_t next_number = 0;
  for (std::size_t field = 3; field < fields.size(); field += 2) {
    const std::string_view name = text_at(record, field - 1);
    const auto& value = fields[field].is;
    if (const auto* const flag = std::get_if<trace::Boolean>(&value)) {
      arguments.push_back({name, flag->value});
    } else if (std::holds_alternative<trace::Text>(value)) {
      arguments.push_back({name, text_at(record, field)});
    } else if (const auto* const number = std::get_if<trace::Number>(&value)) {
      const std::uint64_t bits = record.operands.numbers[next_number];
      if (number->kind == trace::Number::Kind::real)
        arguments.push_back({name, std::bit_cast<double>(bits)});
      if (number->kind == trace::Number::Kind::integer)
        arguments.push_back({name, static_cast<std::int64_t>(bits)});
    }
    next_number += trace::numbers_in(fields[field]);
  }
}

}  // namespace

EventBuilder::EventBuilder(const collector::RunStats& run, const collector::ProcessStats& stats,
                           NextIds& ids, Detail detail, collector::TimeSpan counted,
                           trace::EventSink& sink)
    : stats_(stats),
      ids_(ids),
      sink_(sink),
      detail_(detail),
      counted_(counted),
      allocations_(run.journal.listening.socket.empty()),
      collectives_(stats.groups),
      samples_(stats, counted, sink) {
  if (detail.tensor_ids) identities_.emplace(ids.tensor);
  if (stats.gpu.has_activity()) gpu_.emplace(run, stats, ids.last_correlation, sink);
  if (!stats.steps.inferred()) return;
  for (const collector::Step& step : stats.steps.list) inferred_steps_.push_back(&step);
  std::ranges::stable_sort(inferred_steps_, {}, &collector::Step::thread);
}

void EventBuilder::on_record(const capture::Record& record) {
  std::visit([this](const auto& one) { handle(one); }, record);
}

void EventBuilder::handle(const capture::ThreadStart& start) {
  const capture::ThreadInfo& info = start.info;
  const collector::ThreadStats& known = stats_.threads.at(threads_.size());
  Thread& thread = *threads_.emplace_back(std::make_unique<Thread>(
      trace::Thread{new_id(), info.tid, known.torch_thread, known.name}, counted_, ids_, sink_));
  thread.steps_to_come =
      std::ranges::equal_range(inferred_steps_, threads_.size() - 1, {}, &collector::Step::thread);
  by_torch_number_[known.torch_thread] = &thread;
  by_tid_[static_cast<std::uint64_t>(info.tid)] = &thread;
  if (gpu_) gpu_->launch_contexts().add_thread(info.tid);
  if (known.active) sink_.on_thread(thread.event);
}

void EventBuilder::on_ops(const capture::OpBatch& batch) {
  struct Direct {
    EventBuilder& builder;
    Thread& thread;

    [[gnu::always_inline]] void on_begin(const capture::Begin& begin) {
      builder.begin_op(thread, begin);
    }
    [[gnu::always_inline]] void on_end(const capture::End& end) { builder.end_op(thread, end); }
  } direct{*this, *threads_[batch.end_target().thread]};
  for (const capture::OpRecord& record : batch.records) batch.pass(record, direct);
  for (std::size_t above = 0; above < batch.left_open; ++above)
    direct.thread.open.from_top(above).keep_numbers();
}

void EventBuilder::on_begin(const capture::Begin& begin) {
  static_assert(std::is_nothrow_move_constructible_v<Frame>, "a copy would lose its numbers");
  begin_op(*threads_[begin.thread], begin).keep_numbers();
}

void EventBuilder::on_end(const capture::End& end) {
  end_op(*threads_[end.thread], end);
}

EventBuilder::Frame& EventBuilder::begin_op(Thread& thread, const capture::Begin& begin) {
  if (!thread.step) open_step(thread, begin.ticks);
  Frame& frame = thread.open.next();
  const trace::Time latest = thread.latest;
  const trace::Time now = advance(thread, begin.ticks);
  const trace::Call& call = *begin.call;
  const trace::Role role = call.op->role;
  const Around outer = around(thread);

  frame.parent = outer.id;
  frame.forward_parent = OpId::none;
  frame.forward.reset();
  if (Thread* const forward_thread = call.forward_thread != 0 ? forward_thread_of(call) : nullptr) {
    frame.forward_parent = around(*forward_thread).id;
    if (call.scope == trace::Scope::backward)
      frame.forward = forward_thread->forward_ops.find(begin.sequence);
  }
  find_cause(thread, outer.cause,
             call.may_be_range() ? stats_.ranges.lasting_part(begin.stack) : begin.stack,
             frame.cause);
  if (role == trace::Role::backward_node || call.scope == trace::Scope::backward)
    begin_backward(thread, begin, frame);
  if (detail_.inferred_spans && !call.async) {
    thread.inferred_spans.move(outer.span_floor, frame.cause.stack,
                               trace::shared_depth(outer.cause.stack, frame.cause.stack),
                               thread.step ? std::max(latest, thread.step->begin) : latest, now);
  }
  frame.id = new_id();
  if (role == trace::Role::other) {
    Frame* const holder = innermost(thread);
    frame.collective =
        collectives_.begin(frame.id, begin, holder != nullptr ? &holder->collective : nullptr);
  } else if (frame.collective) {
    frame.collective.reset();
  }
  assign_if_other(frame.call, begin.call);
  frame.async = call.async;
  frame.is_captured = false;
  frame.begin = now;
  frame.self = {};
  frame.sequence = frame.node_sequence = begin.sequence;
  frame.node_thread = call.forward_thread;
  frame.straddles = begin.straddles;
  frame.numbers = begin.inputs.numbers;
  frame.replay.backend = {};
  frame.replay.file = nullptr;
  frame.replay.index_inputs.clear();
  frame.arguments.clear();
  frame.span_floor = thread.inferred_spans.size();
  thread.has_just_begun =
      call.inputs.coverage() == trace::Coverage::complete && !call.inputs.is_partial();
  if (begin.sequence >= 0 && call.forward_thread == 0)
    thread.forward_ops.add(begin.sequence, {frame.id, &thread.event, now, frame.cause.blamed()});
  if (identities_) {
    const Frame* const holder =
        thread.open.innermost([&](const Frame& open) { return open.id <= frame.parent; });
    identities_->begin(call, begin.inputs, holder != nullptr ? &holder->tensors : nullptr,
                       frame.tensors);
  }
  if (gpu_) return push_with_launch_context(begin.thread);
  return thread.open.push();
}

EventBuilder::Frame& EventBuilder::push_with_launch_context(capture::ThreadIndex index) {
  Thread& thread = *threads_[index];
  LaunchContext outer = launch_context_of(thread);
  Frame& frame = thread.open.push();
  const trace::Call& call = *frame.call;
  if (call.scope == trace::Scope::user)
    outer.range = range_inside(std::move(outer.range), frame.id, call.op, false);
  frame.context = {.op = frame.id,
                   .range = std::move(outer.range),
                   .cause = std::make_shared<trace::Cause>(frame.cause),
                   .collective = frame.collective ? frame.collective : outer.collective};
  // While the job's profiler runs, torch reports a launch too. The work stays the node's.
  if (const Frame* const node = thread.open.begin() != &frame ? &frame - 1 : nullptr;
      node != nullptr && !node->replay.backend.empty() && node->call->op->name == call.op->name)
    frame.context = node->context;
  gpu_->launch_contexts().move(index, frame.begin, launch_context_of(thread));
  return frame;
}

EventBuilder::Thread* EventBuilder::forward_thread_of(const trace::Call& call) {
  const auto found = by_torch_number_.find(call.forward_thread);
  return found != by_torch_number_.end() ? found->second : nullptr;
}

void EventBuilder::find_cause(Thread& thread, const trace::Cause& outer, const trace::Stack& stack,
                              trace::Cause& cause) {
  assign_if_other(cause.stack, stack);
  if (!outer.forward || stack == outer.stack) [[likely]] {
    assign_if_other(cause.forward, outer.forward);
    cause.backward = outer.backward;
    return;
  }
  const Frame* const node = thread.open.innermost([](const Frame& frame) {
    return frame.call->scope == trace::Scope::backward ||
           frame.call->op->role == trace::Role::backward_node;
  });
  cause.forward = backward_stacks_.forward_stack(node != nullptr ? node->cause : outer, stack);
  cause.backward = true;
}

void EventBuilder::begin_backward(Thread& thread, const capture::Begin& begin, Frame& frame) {
  const bool is_engines = begin.call->op->role == trace::Role::backward_node;
  frame.cause.backward = true;
  frame.cause.forward = frame.forward && !is_engines ? frame.forward->stack : nullptr;
  if (is_engines) return;
  if (Frame* const engine = innermost(thread);
      engine != nullptr && engine->call->op->role == trace::Role::backward_node) {
    engine->node_sequence = begin.sequence;
    engine->node_thread = begin.call->forward_thread;
    engine->cause.forward = frame.cause.forward;
    if (gpu_) engine->context.cause = std::make_shared<trace::Cause>(engine->cause);
  }
}

void EventBuilder::end_op(Thread& thread, const capture::End& end) {
  const trace::Time before = thread.latest;
  const trace::Time now = advance(thread, end.ticks);
  Frame& frame = thread.open.from_top(end.above);
  if (frame.collective && frame.collective->call == frame.id)
    collectives_.end(frame.collective, *frame.call, end);
  thread.has_just_begun = false;
  const bool overlaps = around(thread).id != frame.id;
  if (!overlaps && detail_.inferred_spans) thread.inferred_spans.close(frame.span_floor, before);
  trace::Ancestor* last = ancestors_.data();
  for (const Frame* outer = thread.open.begin(); outer != &frame; ++outer) {
    if (!outer->async) *last++ = {outer->call.get(), &outer->cause, outer->id};
    if (last == ancestors_.data() + wire::kMaxStackDepth) break;
  }
  sink_.on_op({
      .id = frame.id,
      .parent = frame.parent,
      .forward_parent = frame.forward_parent,
      .thread = thread.event,
      .end_thread = threads_[end.ended_by]->event,
      .call = frame.call,
      .result = end.result,
      .cause = frame.cause,
      .ancestors = {ancestors_.data(), last},
      .inputs = {frame.numbers, frame.tensors.inputs},
      .outputs = {end.outputs.numbers,
                  identities_ ? identities_->end(*end.result, end.outputs, frame.tensors)
                              : std::span<const trace::TensorIdentity>()},
      .first_tensor_id = frame.tensors.first_id,
      .begin = frame.begin,
      .end = now,
      .self = frame.self,
      .sequence = frame.sequence,
      .node_sequence = frame.node_sequence,
      .node_thread = frame.node_thread,
      .forward = frame.forward ? &*frame.forward : nullptr,
      .unfinished = end.unfinished,
      .straddles =
          static_cast<trace::Straddles>((frame.straddles ? 1 : 0) + (end.straddles ? 2 : 0)),
      .replay = frame.replay.backend.empty() && frame.replay.index_inputs.empty() ? nullptr
                                                                                  : &frame.replay,
      .collective = frame.collective.get(),
      .arguments = frame.arguments,
      .is_captured = frame.is_captured,
      .overlaps = overlaps,
  });
  thread.open.remove(end.above);
  if (thread.step && end.ticks >= thread.step->span.end) close_step(thread);
  if (gpu_) gpu_->launch_contexts().move(end.thread, now, launch_context_of(thread));
}

// An op that is missing may have made a tensor at a known address, or an autograd node.
void EventBuilder::handle(const capture::Break& /*missing*/) {
  if (identities_) identities_->forget();
  collectives_.forget();
  samples_.flush();
  for (const auto& thread : threads_) thread->forward_ops.forget_newest();
  if (gpu_) gpu_->on_loss();
}

void EventBuilder::handle(const capture::WindowBoundary& boundary) {
  if (!boundary.opens) return close_spans();
  handle(capture::Break{});
  allocations_.forget();
}

void EventBuilder::handle(const capture::Gap& gap) {
  const trace::Time begin = stats_.clock.time(gap.begin);
  const trace::Time end = stats_.clock.time(gap.end);
  if (gap.loses_ops()) handle(capture::Break{});
  if (gpu_ && gap.loses_ops()) gpu_->launch_contexts().forget(gap.thread, begin, end);
  if (gpu_ && gap.dropped[wire::Dropped::gpu_record] > 0) gpu_->on_loss();
  if (gap.dropped[wire::Dropped::python_call] > 0)
    threads_[gap.thread]->calls.close(0, threads_[gap.thread]->latest_call, true);
  sink_.on_gap({threads_[gap.thread]->event, begin, end, gap.stalled, gap.dropped, gap.depth});
}

void EventBuilder::handle(const capture::Metadata& metadata) {
  const auto& [thread, record] = metadata;
  if (auto& open = threads_[thread]->open;
      std::holds_alternative<wire::StepMarker>(record) && !open.empty())
    mark_compiled_optimizer(open.from_top(0).call);
  if (wire::describes_op(record) && threads_[thread]->has_just_begun) describe_op(thread, record);
  if (!gpu_) return;
  gpu_->on_metadata(record);
  if (const auto* const node = std::get_if<wire::GraphNode>(&record))
    add_graph_node(*threads_[thread], *node);
}

void EventBuilder::add_graph_node(Thread& thread, const wire::GraphNode& record) {
  if (record.original != 0) return gpu_->graph_nodes().copy(record.original, record.node);
  const Frame* const frame = innermost(thread);
  if (frame == nullptr || frame->call->may_be_range()) return;
  gpu_->graph_nodes().add({record.node, frame->id, frame->call->op, frame->cause});
  for (Frame& open : thread.open) open.is_captured |= !open.call->may_be_range();
}

void EventBuilder::describe_op(capture::ThreadIndex index, const wire::MetadataRecord& record) {
  Thread& thread = *threads_[index];
  Frame& frame = thread.open.from_top(0);
  if (const auto* const kernel = std::get_if<wire::KernelNode>(&record)) {
    const auto file = stats_.replay.files.find(kernel->source);
    frame.replay.backend = kernel->backend == wire::KernelNode::cpp ? "cpp" : "triton";
    frame.context.source = frame.replay.file =
        file != stats_.replay.files.end() ? &file->second : nullptr;
    if (gpu_) gpu_->launch_contexts().move(index, thread.latest, launch_context_of(thread));
  } else if (const auto* const input = std::get_if<wire::IndexInput>(&record)) {
    std::vector<wire::IndexInput>& inputs = frame.replay.index_inputs;
    if (inputs.empty() || inputs.back().input < input->input) inputs.push_back(*input);
  } else if (const auto* const group = std::get_if<wire::GroupCall>(&record)) {
    if (frame.collective) collectives_.describe(frame.collective, *group);
  }
}

void EventBuilder::handle(const capture::Position& position) {
  if (!position.is_call) return;
  Thread& thread = *threads_[position.thread];
  thread.latest_call = std::max(thread.latest_call, stats_.clock.time(position.ticks));
  if (trace::depth_of(position.stack) == 1 && position.stack->kind == trace::FrameKind::cut)
    return thread.calls.close(0, thread.latest_call, true);
  thread.calls.move(0, position.stack, 0, thread.latest_call, thread.latest_call);
}

void EventBuilder::handle(const capture::Allocation& allocation) {
  Thread& thread = *threads_[allocation.thread];
  const Around outer = around(thread);
  trace::Cause cause;
  find_cause(thread, outer.cause, allocation.stack, cause);
  const auto pass_on = [&](const LiveAllocations::Change& one) {
    sink_.on_allocation(
        {thread.event, stats_.clock.time(allocation.ticks),
         outer.id != thread.event.root ? outer.id : OpId::none, cause, one.owner, one.change,
         one.knowledge,
         outer.id == thread.event.root || (thread.step && outer.id == thread.step->id)});
  };
  if (const std::optional<LiveAllocations::Change> freed = allocations_.free(allocation.change))
    pass_on(*freed);
  if (allocation.change.bytes > 0)
    pass_on(allocations_.allocate(allocation.change, cause.blamed()));
}

void EventBuilder::handle(const capture::Launch& launch) {
  if (gpu_) gpu_->on_launch(launch);
}

void EventBuilder::handle(const capture::GpuActivity& activity) {
  if (gpu_) gpu_->on_activity(activity);
}

void EventBuilder::handle(const capture::TrackEvent& record) {
  using Kind = trace::TrackEvent::Kind;
  Thread& thread = *threads_[record.thread];
  if (record.kind == wire::TrackEventKind::arguments) {
    if (thread.open.empty()) return;
    thread.open.from_top(0).argument_texts = record.fields;
    return read_arguments(record, thread.open.from_top(0).arguments);
  }
  read_arguments(record, arguments_);
  const trace::Time now = stats_.clock.time(record.ticks);
  trace::TrackEvent event{.kind = Kind::instant,
                          .tid = thread.event.tid,
                          .track = text_at(record, 1),
                          .name = text_at(record, 0),
                          .begin = now,
                          .end = now,
                          .arguments = arguments_};
  if (record.kind == wire::TrackEventKind::counter) {
    event.kind = Kind::counter;
    event.value = std::bit_cast<double>(record.value);
  } else if (record.kind == wire::TrackEventKind::slice) {
    event.kind = Kind::slice;
    event.begin = std::min(stats_.clock.time({record.value}), now);
    // It need not nest with ops, so it cannot share their track.
    if (event.track.empty()) event.track = event.name;
  }
  sink_.on_track_event(event);
}

void EventBuilder::handle(const capture::Sample& sample) {
  OpContext context;
  const auto* const look = std::get_if<capture::ThreadLook>(&sample.reading);
  if (const auto found = look != nullptr ? by_tid_.find(look->tid) : by_tid_.end();
      found != by_tid_.end()) {
    Thread& thread = *found->second;
    if (const Frame* const frame = innermost(thread)) context = {frame->call, frame->cause.stack};
    context.last_edge = thread.latest;
    context.first_edge = std::exchange(thread.first_edge, trace::Time::max());
  }
  samples_.add(sample, context);
}

void EventBuilder::finish() {
  close_spans();
  samples_.flush();
  if (gpu_) gpu_->finish();
}

void EventBuilder::close_spans() {
  for (const auto& thread : threads_) {
    thread->inferred_spans.close(0, thread->latest);
    thread->calls.close(0, std::max(thread->latest, thread->latest_call), true);
  }
}

EventBuilder::Frame* EventBuilder::innermost(Thread& thread) {
  return thread.open.innermost([](const Frame& frame) { return !frame.async; });
}

// Ids rise with time, so the highest is the innermost.
EventBuilder::Around EventBuilder::around(Thread& thread) {
  const Frame* const frame = innermost(thread);
  if (thread.step && (frame == nullptr || frame->id < thread.step->id))
    return {thread.step->id, thread.step->cause, thread.step->span_floor};
  return frame != nullptr ? Around{frame->id, frame->cause, frame->span_floor}
                          : Around{thread.event.root, kNoCause};
}

LaunchContext EventBuilder::launch_context_of(Thread& thread) {
  if (thread.step && around(thread).id == thread.step->id)
    return {thread.step->id, thread.step->range};
  const Frame* const frame = innermost(thread);
  return frame != nullptr ? frame->context : LaunchContext{};
}

// The time since the thread's last record is the self time of whichever op was innermost.
trace::Time EventBuilder::advance(Thread& thread, capture::Ticks ticks) const {
  const trace::Time now = std::max(stats_.clock.time(ticks), thread.latest);
  if (Frame* const frame = innermost(thread)) frame->self += counted_.overlap(thread.latest, now);
  thread.first_edge = std::min(thread.first_edge, now);
  return thread.latest = now;
}

void EventBuilder::open_step(Thread& thread, capture::Ticks ticks) {
  auto& steps = thread.steps_to_come;
  while (!steps.empty() && steps.front()->end < ticks) steps = steps.subspan(1);
  if (steps.empty() || ticks < steps.front()->begin) return;
  // Calls are told apart only by their ops, so none may be taken to run on into the next step.
  const Around outer = around(thread);
  thread.inferred_spans.close(outer.span_floor, thread.latest);
  const collector::Step& span = *steps.front();
  OpenStep step{new_id(),
                outer.id,
                span,
                stats_.clock.time(span.begin),
                trace::bare_range(std::string(trace::kStepPrefix) + std::to_string(span.number)),
                outer.cause,
                outer.span_floor};
  if (gpu_)
    step.range = range_inside(launch_context_of(thread).range, step.id, step.call->op, true);
  thread.step = std::move(step);
  steps = steps.subspan(1);
}

void EventBuilder::close_step(Thread& thread) {
  if (!thread.step) return;
  const OpenStep step = *thread.step;
  thread.step.reset();
  thread.inferred_spans.close(step.span_floor, thread.latest);
  sink_.on_op({.id = step.id,
               .parent = step.parent,
               .thread = thread.event,
               .end_thread = thread.event,
               .call = step.call,
               .result = trace::no_values(),
               .cause = step.cause,
               .begin = step.begin,
               .end = thread.latest,
               .inferred = true});
}

}  // namespace optap::tools
