#include "tools/tables/event_rows.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <utility>

#include "formats/base/json_writer.hpp"
#include "formats/trace/hash.hpp"
#include "tools/analysis/base/source_location.hpp"

namespace optap::tools {
namespace {

using trace::OpId;

/// A job may put a counter in the names of its ranges, or never repeat a stack.
constexpr std::size_t kMostTextBytes = 16 << 20;
constexpr std::size_t kMostKnownStacks = 1 << 18;
/// The work of a collective finds its call unless this many others have been called since.
constexpr std::size_t kMostOpenCollectives = 1 << 14;

std::optional<std::int64_t> tensor_bytes(const trace::Tensor& tensor) {
  if (!tensor.sizes || tensor.item_size == 0) return std::nullopt;
  std::int64_t bytes = tensor.item_size;
  for (const std::int64_t size : *tensor.sizes) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes)) return std::nullopt;
  }
  return bytes;
}

}  // namespace

std::optional<bool> is_contiguous(const trace::Tensor& tensor) {
  if (!tensor.sizes || !tensor.strides || tensor.sizes->size() != tensor.strides->size())
    return std::nullopt;
  const trace::Extents& sizes = *tensor.sizes;
  if (std::ranges::any_of(sizes, [](std::int64_t size) { return size < 0; })) return std::nullopt;
  if (std::ranges::count(sizes, 0) > 0) return true;
  std::uint64_t expected = 1;
  for (std::size_t index = sizes.size(); index-- > 0;) {
    if (sizes[index] != 1 && std::cmp_not_equal((*tensor.strides)[index], expected)) return false;
    expected *= static_cast<std::uint64_t>(sizes[index]);
  }
  return true;
}

EventRows::EventRows(Tables& tables, StepTimes steps, std::uint32_t rank, trace::Time unix_offset)
    : tables_(tables), steps_(std::move(steps)), rank_(rank), unix_offset_(unix_offset) {}

void EventRows::on_process(const trace::Process& process) {
  pid_ = process.pid;
  sources_ = process.sources;
  // Each process numbers its modules on its own.
  origins_.clear();
  by_hash_.clear();
}

void EventRows::limit_memory() {
  if (tables_.output.texts.bytes() < kMostTextBytes && by_hash_.size() < kMostKnownStacks)
      [[likely]]
    return;
  tables_.flush();
  tables_.output.texts.clear();
  calls_.clear();
  results_.clear();
  origins_.clear();
  by_hash_.clear();
}

void EventRows::add_step(arrow::Int64& column, trace::Time time, std::int32_t tid) const {
  step_index_.follow_thread(tid);
  const std::optional<std::size_t> index = step_index_.at(time);
  index&& step_index_.has_steps() ? column.add(steps_.steps[*index].number) : column.add_null();
}

const tables::Origin& EventRows::origin_of(const trace::Stack& stack) {
  static constexpr tables::Origin kUnknown;
  if (!stack) return kUnknown;
  return origins_.get(stack, [&] {
    const auto [known, is_new] = by_hash_.try_emplace(stack->hash);
    return is_new ? known->second = add_stack(stack) : known->second;
  });
}

tables::Origin EventRows::add_stack(const trace::Stack& stack) {
  arrow::TextPool& texts = tables_.output.texts;
  const auto module_of = [&](const trace::Frame* frame) {
    return frame != nullptr ? texts.add(sources_->module_of(*frame).label()) : arrow::TextId::null;
  };
  const std::int32_t id = ++last_stack_id_;
  tables::Stacks& table = tables_.stacks;
  for (const trace::Frame* frame = stack.get(); frame != nullptr && table.is_wanted;
       frame = frame->outer.get()) {
    const SourceLine line = SourceLine::of(frame);
    table.stack_id.add(id);
    table.depth.add(frame->depth - 1);
    table.module.add(module_of(frame->module != 0 ? frame : nullptr));
    table.module_class.add(frame->module != 0 ? frame->detail : "");
    table.file.add(line.file);
    table.line.add_if(line.line != 0, line.line);
    table.function.add(line.function);
    table.code.add(line.code);
    table.is_native.add(frame->kind == trace::FrameKind::native);
    table.end_row();
  }
  const SourceLine own = SourceLine::of(sources_->own_line(stack));
  return {id, own.line, module_of(stack->module_frame), texts.add(own.file),
          texts.add(own.function)};
}

EventRows::TensorRows EventRows::tensors_of(const trace::Signature& signature) {
  TensorRows rows;
  if (!tables_.tensors.is_wanted) return rows;
  arrow::TextPool& texts = tables_.output.texts;
  for (std::size_t argument = 0; argument < signature.values().size(); ++argument) {
    const auto add = [&](const trace::Value& value, std::optional<std::size_t> element) {
      for_each_tensor(value, [&](const trace::Tensor& tensor) {
        rows.push_back({&tensor, argument, element, texts.add(tensor.dtype),
                        texts.add(tensor.device.value_or("")), is_contiguous(tensor),
                        tensor_bytes(tensor)});
      });
    };
    const trace::Value& value = signature.values()[argument];
    const auto* const list = std::get_if<trace::Sequence>(&value.is);
    if (list == nullptr) add(value, std::nullopt);
    for (std::size_t element = 0; list != nullptr && element < list->elements.size(); ++element)
      add(list->elements[element], element);
  }
  return rows;
}

void EventRows::add_tensors(OpId op, const TensorRows& rows, bool are_outputs) {
  tables::Tensors& table = tables_.tensors;
  for (const TensorRow& row : rows) {
    table.op_id.add(op);
    table.is_output.add(are_outputs);
    table.argument.add(row.argument);
    table.element.add(row.element);
    table.dtype.add(row.dtype);
    table.device.add(row.device);
    table.shape.add(row.tensor->sizes);
    table.strides.add(row.tensor->strides);
    table.is_contiguous.add(row.is_contiguous);
    table.bytes.add(row.bytes);
    table.end_row();
  }
}

void EventRows::add_op(const trace::Op& op, const OpClass& op_class, const OpWork& work) {
  if (op.inferred) return;
  limit_memory();
  if (op.collective != nullptr) add_piece(*op.collective, Participant::of(op));
  const CallRow& call = calls_.get(op.call, [&] {
    return CallRow{tables_.output.texts.add(op.call->op->name), tensors_of(op.call->inputs)};
  });
  if (tables_.tensors.is_wanted) {
    add_tensors(op.id, call.inputs, false);
    add_tensors(op.id, results_.get(op.result, [&] { return tensors_of(*op.result); }), true);
  }
  const tables::Origin& origin = origin_of(op.cause.blamed());
  tables::Ops& table = tables_.ops;
  if (!table.is_wanted) return;
  table.op_id.add(op.id);
  op.ancestors.empty() ? table.parent_id.add_null() : table.parent_id.add(op.ancestors.back().id);
  table.depth.add(op.ancestors.size());
  add_step(table.step, op.begin, op.thread.tid);
  table.name.add(call.name);
  table.ts_ns.add(op.begin + unix_offset_);
  table.dur_ns.add(op.end - op.begin);
  table.self_ns.add(op.self);
  table.origin.add(origin);
  table.pid.add(pid_);
  table.tid.add(op.thread.tid);
  op.forward != nullptr ? table.forward_op_id.add(op.forward->id) : table.forward_op_id.add_null();
  table.flops.add_if(work.flops > 0, work.flops);
  table.is_backward.add(op.cause.backward);
  table.is_range.add(op_class.is_range);
  table.is_reentry.add(op_class.reenters);
  table.is_cut.add(op.unfinished || op.straddles != trace::Straddles::none);
  table.bytes_moved.add_if(work.bytes > 0, work.bytes);
  table.end_row();
}

void EventRows::add_work(tables::GpuWork& table, const trace::GpuActivity& work) {
  table.origin.add(origin_of(work.blamed()));
  table.op_id.add_if(work.op != OpId::none && work.cause != nullptr, work.op);
  add_step(table.step, work.called(), work.launch ? work.launch->tid : 0);
  table.name.add(work.name());
  table.ts_ns.add(work.begin + unix_offset_);
  table.dur_ns.add(work.end - work.begin);
  table.launch_ts_ns.add_if(work.launch.has_value(), work.called() + unix_offset_);
  table.pid.add(pid_);
  table.device.add_if(work.device != trace::kNoId, work.device);
  table.stream.add_if(work.shape->stream != trace::kNoId, work.shape->stream);
  table.captured_op_id.add_if(work.captured != nullptr, work.charged_op());
}

void EventRows::on_gpu_activity(const trace::GpuActivity& activity) {
  limit_memory();
  if (activity.collective != nullptr) add_piece(*activity.collective, Participant::of(activity));
  const trace::GpuShape& shape = *activity.shape;
  if (!shape.is_work()) return;
  if (activity.kernel == nullptr) {
    add_work(tables_.copies, activity);
    tables_.copies.bytes.add(shape.known(activity.amount));
    return tables_.copies.end_row();
  }
  tables::Kernels& table = tables_.kernels;
  const trace::Occupancy occupancy = activity.kernel->occupancy.value_or(trace::Occupancy{});
  add_work(table, activity);
  table.grid.add(shape.known(shape.grid));
  table.block.add(shape.known(shape.block));
  table.registers.add(shape.known(shape.registers));
  table.shared_bytes.add(shape.shared_bytes());
  table.local_bytes.add(shape.known(shape.local));
  table.stack_bytes.add(activity.kernel->stack_bytes);
  table.occupancy.add_if(activity.kernel->occupancy.has_value(), occupancy.theoretical);
  table.limited_by.add(fmt::to_string(fmt::join(occupancy.limited_by, ", ")));
  table.is_communication.add(
      communicates_.get(activity.shape, [&] { return shape.communicates(); }));
  table.end_row();
}

template <class Interval>
void EventRows::add_interval(tables::ThreadIntervals& table, const Interval& interval) {
  limit_memory();
  table.origin.add(origin_of(interval.stack));
  add_step(table.step, interval.begin + ((interval.end - interval.begin) / 2), interval.thread.tid);
  table.ts_ns.add(interval.begin + unix_offset_);
  table.dur_ns.add(interval.end - interval.begin);
  table.pid.add(pid_);
  table.tid.add_if(interval.thread.tid != 0, interval.thread.tid);
  table.thread.add(interval.thread.name);
}

void EventRows::on_sample(const trace::ThreadSample& sample) {
  tables::Samples& table = tables_.samples;
  add_interval(table, sample);
  table.op_name.add(sample.op != nullptr ? std::string_view(sample.op->op->name) : "");
  table.in_operator.add(sample.in_operator);
  table.wait.add(name_of(sample.wait));
  table.running_ns.add(sample.running);
  table.runnable_ns.add(sample.runnable);
  table.asleep_ns.add(sample.asleep);
  table.end_row();
}

void EventRows::on_stall(const trace::Stall& stall) {
  const bool is_gil = stall.kind == trace::Stall::Kind::gil;
  tables::Stalls& table = tables_.stalls;
  add_interval(table, stall);
  table.kind.add(name_of(is_gil ? CausePart::gil : CausePart::garbage_collection));
  table.generation.add_if(!is_gil, stall.generation);
  table.holder.add(stall.holder.name);
  table.end_row();
}

void EventRows::on_track_event(const trace::TrackEvent& event) {
  if (event.kind != trace::TrackEvent::Kind::counter) return;
  limit_memory();
  tables::Counters& table = tables_.counters;
  add_step(table.step, event.begin);
  table.name.add(event.name);
  table.ts_ns.add(event.begin + unix_offset_);
  table.value.add(event.value);
  table.pid.add(pid_);
  table.end_row();
}

void EventRows::on_allocation(const trace::Allocation& allocation) {
  limit_memory();
  const wire::MemoryChange& change = allocation.change;
  tables::Allocations& table = tables_.allocations;
  table.origin.add(origin_of(allocation.owner));
  table.op_id.add_if(!allocation.is_between_ops, allocation.op);
  add_step(table.step, allocation.time, allocation.thread.tid);
  table.ts_ns.add(allocation.time + unix_offset_);
  table.device.add(trace::device_name(change.device_type, change.device_index));
  table.bytes.add_if(change.bytes != 0, change.bytes);
  table.total_bytes.add_if(!allocation.knowledge.has_partial_total, change.allocated);
  table.pid.add(pid_);
  table.end_row();
}

void EventRows::add_piece(const trace::Collective& collective, const Participant& piece) {
  if (collective.call <= last_closed_call_) return;
  if (const auto open = collectives_.find(collective.call); open != collectives_.end())
    return open->second.part.merge(piece);
  const std::optional<std::uint64_t> series = series_of(collective, rank_);
  OpenCollective& open = collectives_[collective.call] = {
      .part = piece,
      .kind = collective.kind,
      .group = collective.group,
      .group_size = collective.group_size,
      .peer = collective.global_peer(),
      .dtype = collective.dtype,
      .bytes = text::only_if(collective.has_bytes(), collective.bytes())};
  if (series) open.match = trace::mix(*series, std::array{collective.sequence.value_or(0)}) >> 1;
  if (collectives_.size() > kMostOpenCollectives) close_oldest_collective();
}

void EventRows::close_oldest_collective() {
  const auto oldest = collectives_.extract(collectives_.begin());
  const OpenCollective& open = oldest.mapped();
  const Participant& part = open.part;
  tables::Collectives& table = tables_.collectives;
  table.op_id.add(last_closed_call_ = oldest.key());
  table.match_id.add(open.match);
  add_step(table.step, part.called);
  table.kind.add(name_of(open.kind));
  table.group_name.add(open.group);
  table.group_size.add_if(open.group_size != 0, open.group_size);
  table.peer.add(open.peer);
  table.dtype.add(open.dtype);
  table.bytes.add(open.bytes);
  table.call_ts_ns.add(part.called + unix_offset_);
  table.ts_ns.add_if(part.has_begun, part.begin + unix_offset_);
  table.dur_ns.add_if(part.has_ended, part.end - part.begin);
  table.end_row();
}

void EventRows::on_process_end() {
  while (!collectives_.empty()) close_oldest_collective();
}

}  // namespace optap::tools
