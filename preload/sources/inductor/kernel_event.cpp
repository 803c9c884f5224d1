#include "preload/sources/inductor/kernel_event.hpp"

#include <bit>
#include <optional>

#include "preload/session/data_source.hpp"
#include "preload/sources/python/abi/objects.hpp"
#include "preload/sources/python/stack_reader.hpp"
#include "preload/sources/torch/index_data/recorder.hpp"
#include "preload/sources/torch/op_callbacks.hpp"
#include "preload/sources/torch/value_encoder.hpp"

namespace optap::preload::inductor {
namespace {

using python::api;
using python::is_instance;
using python::Object;
using wire::value_head;
using wire::ValueKind;

// Asking a tensor for anything would run the job's __torch_function__.
std::optional<TensorView> tensor_in(const Object* object, const Layout& layout) {
  static constinit Object* tensor_type = nullptr;
  if (tensor_type == nullptr) tensor_type = python::global_of("torch._C", "TensorBase").leak();
  if (!is_instance(object, tensor_type)) return std::nullopt;
  return PythonTensorView(object).tensor(python::TypeView(tensor_type).object_bytes(),
                                         layout.tensor);
}

void add_to_seen(const Object* object, const Layout& layout) {
  if (const auto tensor = tensor_in(object, layout)) seen_objects.add(*tensor);
}

/// Does for Python's values what `ValueEncoder` does for torch's. A tensor in a tuple is opaque.
class ObjectEncoder {
 public:
  ObjectEncoder(const Layout& layout, const Word* limit)
      : layout_(layout), limit_(limit), encoder_(layout, limit) {}

  Word* string(Word* out, std::string_view text) const { return encoder_.string(out, text); }

  Word* value(Word* out, Object* object) const {
    if (out == nullptr) return nullptr;
    if (const auto tensor = tensor_in(object, layout_)) return encoder_.tensor(out, *tensor);
    if (!is_instance(object, api.tuple_type)) return scalar(out, object);
    if (out == limit_) return nullptr;
    *out++ = value_head(ValueKind::tuple, static_cast<std::uint64_t>(api.tuple_size(object)));
    python::for_each_element(object, [&](Object* element) { out = scalar(out, element); });
    return out;
  }

 private:
  Word* scalar(Word* out, Object* object) const {
    if (out == nullptr || limit_ - out < 2) return nullptr;
    if (is_instance(object, api.text_type)) return string(out, python::text_of(object));
    if (is_instance(object, api.real_type)) {
      *out++ = value_head(ValueKind::real);
      *out++ = std::bit_cast<Word>(api.real_value(object));
      return out;
    }
    int is_no_int64 = 1;
    const auto integer = static_cast<Word>(
        is_instance(object, api.integer_type) ? api.integer_value(object, &is_no_int64) : 0);
    if (is_no_int64 != 0) {
      *out++ = object == api.none ? value_head(ValueKind::none) : opaque("PyObject");
    } else if (is_instance(object, api.boolean_type)) {
      *out++ = value_head(ValueKind::boolean, integer);
    } else {
      *out++ = value_head(ValueKind::wide_int);
      *out++ = integer;
    }
    return out;
  }

  const Layout& layout_;
  const Word* limit_;
  ValueEncoder encoder_;
};

/// Has `add(encoder, out)` put values after `record`. Returns false if there was no room.
template <class Record, class Add>
bool write(RingWriter& ring, const Layout& layout, Record record, const Add& add) {
  return RingWriter::Outcome::written == ring.write([&](Word* first, const Word* limit) {
    Word* const out = add(ObjectEncoder(layout, limit), first + wire::kWordsOf<Record>);
    if (out == nullptr) return out;
    record.header.words = static_cast<std::uint32_t>(out - first);
    record.ticks = ring.now();
    wire::store_record(first, record);
    return out;
  });
}

}  // namespace

bool records_kernel_events() {
  const wire::TraceConfig* const config = recording();
  return config != nullptr && config->has("kernel_nodes") && config->has("arguments");
}

KernelEvent::KernelEvent(std::string_view name, std::vector<Object*> inputs)
    : name_(name), inputs_(std::move(inputs)) {
  if (records_kernel_events()) layout_ = ready_for_ops();
  if (layout_ == nullptr) return;
  std::shared_ptr<ThreadRing> ring = this_threads_ring();
  if (!ring) return;
  const wire::BeginRecord begin{.header = {.kind = wire::RecordKind::begin},
                                .stack = StackReader::of(*ring).current()};
  if (!write(ring->writer, *layout_, begin, [&](const ObjectEncoder& encoder, Word* out) {
        out = encoder.string(out, name_);
        for (Object* const input : inputs_) out = encoder.value(out, input);
        return out;
      })) {
    ring->writer.drop(wire::Dropped::op);
    return;
  }
  for (const Object* const input : inputs_) add_to_seen(input, *layout_);
  key_ = ring->count_begin();
  ring_ = std::move(ring);
}

void KernelEvent::mark_as_kernel(wire::KernelNode::Backend backend, const SourceFile* source) {
  if (!ring_) return;
  ring_->writer.write_note(
      wire::KernelNode{backend, source != nullptr ? source->record.number : 0});
  if (!index::is_on()) return;
  std::uint64_t tensors = 0;
  for (std::size_t position = 0; position < inputs_.size(); ++position) {
    const std::optional<TensorView> tensor = tensor_in(inputs_[position], *layout_);
    if (!tensor) continue;
    const std::uint64_t input = tensors++;
    if (source != nullptr && position < source->outputs.size() && source->outputs[position])
      continue;
    // The work that a copy waits for may itself be waiting for another Python thread.
    const bool may_wait =
        tensor->device().type != fixed::kCpuDevice && tensor->integer_dtype() != nullptr;
    Object* const thread = may_wait ? api.release_gil() : nullptr;
    index::read_kernel_input(name_, input, *tensor);
    if (may_wait) api.acquire_gil(thread);
  }
}

void KernelEvent::end(Object* output) {
  if (!ring_) return;
  const wire::EndRecord end{.header = {.kind = wire::RecordKind::end}, .op = key_};
  if (!write(ring_->writer, *layout_, end, [&](const ObjectEncoder& encoder, Word* out) {
        return output != nullptr ? encoder.value(out, output) : out;
      })) {
    ring_->writer.write_bare_end(
        ring_->writer.now(), key_,
        output != nullptr ? wire::Coverage::lost : wire::Coverage::complete);
  } else if (output != nullptr) {
    add_to_seen(output, *layout_);
  }
}

}  // namespace optap::preload::inductor
