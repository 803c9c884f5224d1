#include "formats/import/staging/event_sorter.hpp"

#include <algorithm>

#include "formats/capture/codec/dictionary.hpp"
#include "formats/capture/codec/limits.hpp"

namespace optap::imports {
namespace {

/// Holds the part of an event that is not in its key.
struct StoredEvent {
  std::int64_t end;
  std::int32_t tid;
  std::uint32_t kind;
};

constexpr int kOrderBits = 60;
constexpr std::int64_t kFarthestOrder = (std::int64_t{1} << (kOrderBits - 1)) - 1;

trace::Call decode_call(ByteReader& in) {
  std::string name = in.string();
  const bool async = may_end_on_any_thread(name);
  return {std::make_shared<trace::Operator>(std::move(name), in.string()),
          static_cast<trace::Scope>(in.byte()), async, in.narrow<std::uint32_t>(),
          capture::read_signature(in)};
}

trace::FrameContent decode_frame(ByteReader& in) {
  trace::FrameContent frame{{.kind = static_cast<trace::FrameKind>(in.byte()),
                             .first_line = in.narrow<std::uint32_t>(),
                             .module = in.narrow<std::uint32_t>()},
                            in.string(),
                            in.string()};
  frame.detail = in.string();
  return frame;
}

/// Counts values as `capture::kMostValues` does.
std::size_t count_of(const std::vector<trace::Value>& values) {
  std::size_t count = values.size();
  for (const trace::Value& value : values) {
    if (const auto* const list = std::get_if<trace::Sequence>(&value.is))
      count += count_of(list->elements);
    if (const auto* const tensor = std::get_if<trace::Tensor>(&value.is)) {
      count += (tensor->sizes ? tensor->sizes->size() : 0) +
               (tensor->strides ? tensor->strides->size() : 0);
    }
  }
  return count;
}

}  // namespace

bool Values::has_room(trace::Sequence& list) {
  if (list.elements.size() < kLongestList && ++elements <= capture::kMostValues) return true;
  ++list.cut;
  return false;
}

EventSorter::EventSorter(const std::filesystem::path& scratch)
    : calls(decode_call),
      results(capture::read_signature),
      shapes(capture::read_gpu_shape),
      frames(decode_frame),
      sorter_(scratch),
      undecided_(scratch) {}

std::string_view EventSorter::write_op(const ParsedOp& op) {
  body_.clear();
  definition_.clear();
  definition_.string(op.name);
  definition_.string(op.schema);
  definition_.byte(static_cast<std::uint8_t>(op.scope));
  definition_.varint(op.forward_thread);
  write_values(op.inputs, calls);

  definition_.clear();
  write_values(op.outputs, results);
  return body_.view();
}

template <class Item>
void EventSorter::write_values(const Values& values, InternTable<Item>& definitions) {
  if (count_of(values.values) > capture::kMostValues)
    return write_values({.coverage = trace::Coverage::lost}, definitions);
  capture::write_signature({values.values, values.coverage}, definition_);
  definitions.write(definition_.view(), body_);
  for (const std::uint64_t number : values.numbers) body_.varint(number);
  for (const capture::TensorAddress& tensor : values.tensors) {
    body_.varint(tensor.impl);
    body_.varint(tensor.storage);
  }
}

void read_operands(ByteReader& in, const trace::Signature& signature, Values& values) {
  values.numbers.resize(signature.number_count());
  values.tensors.resize(signature.tensors().size());
  for (std::uint64_t& number : values.numbers) number = in.varint();
  for (capture::TensorAddress& tensor : values.tensors) {
    tensor.impl = in.varint();
    tensor.storage = tensor.data = in.varint();
  }
}

std::string_view EventSorter::write_gpu(const trace::GpuShape& shape,
                                        const wire::GpuInstance& instance) {
  body_.clear();
  definition_.clear();
  capture::write_gpu_shape(shape, definition_);
  shapes.write(definition_.view(), body_);
  body_.varint(instance.amount);
  body_.varint(instance.graph_node);
  body_.varint(instance.correlation);
  return body_.view();
}

wire::GpuInstance read_instance(ByteReader& in) {
  return {
      .amount = in.varint(), .graph_node = in.varint(), .correlation = in.narrow<std::uint32_t>()};
}

std::string_view EventSorter::write_frame(const trace::FrameContent& frame) {
  body_.clear();
  definition_.clear();
  definition_.byte(static_cast<std::uint8_t>(frame.kind));
  definition_.varint(frame.first_line);
  definition_.varint(frame.module);
  definition_.string(frame.function);
  definition_.string(frame.file);
  definition_.string(frame.detail);
  frames.write(definition_.view(), body_);
  return body_.view();
}

void EventSorter::add(const Event& event, std::string_view body, std::string_view more) {
  first_ = std::min(first_, event.begin);
  last_ = std::max(last_, event.end);
  const auto kind = static_cast<std::uint32_t>(event.kind);
  record_.assign(bytes_of(StoredEvent{event.end, event.tid, kind})).append(body).append(more);
  const std::int64_t order = std::clamp(event.order, -kFarthestOrder, kFarthestOrder);
  (event.process == Event::kUndecided ? undecided_ : sorter_)
      .add({event.process, event.begin, (std::int64_t{kind} << kOrderBits) + order}, record_);
}

void EventSorter::decide(std::uint32_t process) {
  undecided_.drain([&](const io::ExternalSorter::Key& key, std::string_view record) {
    sorter_.add({process, key[1], key[2]}, record);
  });
}

void EventSorter::drain(const Consumer& consume) {
  decide(0);
  sorter_.drain([&](const io::ExternalSorter::Key& key, std::string_view record) {
    const auto stored = take<StoredEvent>(record);
    consume({static_cast<EventKind>(stored.kind), static_cast<std::uint32_t>(key[0]), stored.tid,
             key[1], stored.end},
            record);
  });
}

}  // namespace optap::imports
