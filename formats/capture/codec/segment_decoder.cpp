#include "formats/capture/codec/segment_decoder.hpp"

#include <utility>

#include "formats/capture/codec/dictionary.hpp"
#include "formats/wire/rank_list.hpp"

namespace optap::capture {

SegmentDecoder::SegmentDecoder(SegmentMerger& out, bool with_addresses)
    : out_(out), with_addresses_(with_addresses) {
  out_.start_segment();
}

void SegmentDecoder::decode(std::string_view chunk) {
  in_ = decompressor_.decompress(chunk);
  while (!in_.codes.empty()) {
    const std::uint64_t code = in_.codes.varint();
    switch (const auto kind = static_cast<Code>(code % 4)) {
      case Code::begin:
      case Code::begin_with_sequence:
        read_begin(code, kind == Code::begin_with_sequence);
        break;
      case Code::end:
        read_end(code);
        break;
      case Code::rare:
        read_rare(code >> kCodeShift);
    }
  }
}

void SegmentDecoder::read_begin(std::uint64_t code, bool has_sequence) {
  auto& call = find_or_define(calls_, code >> kCodeShift, [&] {
    const trace::CallPtr key = read_call();
    return Definition<trace::Call>{key, Layout(key->inputs)};
  });
  ThreadState& thread = current();
  out_.begin({
      .thread = thread.index,
      .ticks = read_ticks(),
      .sequence =
          has_sequence ? static_cast<std::int64_t>(in_.sequences.delta(thread.sequence)) : -1,
      .call = call.key,
      .inputs = read_operands(code, call.layout),
      .stack = origins_.stack(in_),
  });
}

void SegmentDecoder::read_end(std::uint64_t code) {
  auto& result = find_or_define(results_, code >> kCodeShift, [&] {
    const auto key = std::make_shared<trace::Signature>(define_signature());
    return Definition<trace::Signature>{key, Layout(*key)};
  });
  const ThreadIndex ended_by = current().index;
  const Place place = std::exchange(next_end_, std::nullopt).value_or(Place{ended_by, 0});
  out_.end({.thread = place.thread,
            .above = place.above,
            .ended_by = ended_by,
            .ticks = read_ticks(),
            .result = result.key,
            .outputs = read_operands(code, result.layout)});
}

void SegmentDecoder::read_rare(std::uint64_t kind) {
  switch (const auto which = static_cast<Rare>(std::min<std::uint64_t>(kind, UINT8_MAX))) {
    case Rare::new_thread: {
      if (threads_.size() == kMostThreads)
        throw PastLimit("it has more than " + std::to_string(kMostThreads) + " threads");
      const std::uint64_t stored = in_.details.varint();
      const ThreadIndex index = out_.thread(stored, read_thread(in_.details));
      current_ = &(threads_[stored] = {.index = index});
      return;
    }
    case Rare::switch_thread:
      current_ = &read_known_thread();
      return;
    case Rare::end_elsewhere:
      next_end_ = {read_known_thread().index, in_.details.narrow<std::uint32_t>()};
      return;
    case Rare::gap: {
      Gap gap = read_gap(in_.details);
      gap.thread = current().index;
      return out_.sink().on_gap(gap);
    }
    case Rare::thread_exit:
      return out_.sink().on_thread_exit(current().index);
    case Rare::clock:
      return out_.sink().on_clock(read_clock(in_.details));
    case Rare::resumed:
      return out_.resumed();
    case Rare::process_exit:
      return out_.process_exit({in_.details.varint()});
    case Rare::window_end:
      return out_.window_end({in_.details.varint()});
    case Rare::segment_end:
      return out_.segment_end();
    case Rare::note:
      return out_.sink().on_metadata(current().index, define_note());
    case Rare::sighting:
    case Rare::python_call:
      return out_.sink().on_position(
          {current().index, read_ticks(), origins_.stack(in_), which == Rare::python_call});
    case Rare::allocation:
      return out_.sink().on_allocation(
          {current().index, read_ticks(), origins_.stack(in_), origins_.change(in_)});
    case Rare::launch:
      return out_.sink().on_launch({current().index, gpu_.launch(in_)});
    case Rare::gpu_activity:
      return out_.sink().on_gpu_activity(gpu_.activity(in_));
  }
  throw CorruptionError("a record is of no known kind");
}

trace::CallPtr SegmentDecoder::read_call() {
  ByteReader& in = in_.details;
  const trace::OperatorPtr& op = find_or_define(operators_, in.varint(), [&] {
    std::string name = in.string();
    std::string schema = in.string();
    memory_.spend(name.size() + schema.size());
    return std::make_shared<const trace::Operator>(std::move(name), std::move(schema));
  });
  return std::make_shared<trace::Call>(trace::Call{.op = op,
                                                   .scope = static_cast<trace::Scope>(in.byte()),
                                                   .async = in.byte() != 0,
                                                   .forward_thread = in.narrow<std::uint32_t>(),
                                                   .inputs = define_signature()});
}

trace::Signature SegmentDecoder::define_signature() {
  const std::size_t before = in_.details.rest().size();
  trace::Signature signature = read_signature(in_.details);
  // A size or a stride may be stored in one byte.
  memory_.spend((signature.weight() * sizeof(trace::Value)) +
                ((before - in_.details.rest().size()) * sizeof(std::int64_t)));
  return signature;
}

wire::MetadataRecord SegmentDecoder::define_note() {
  const std::size_t before = in_.details.rest().size();
  wire::MetadataRecord note = read_note(in_.details);
  if (wire::is_lasting(note)) memory_.spend(before - in_.details.rest().size());
  if (const auto* const group = std::get_if<wire::GroupJoined>(&note))
    memory_.spend(wire::parse_ranks(group->ranks).size() * sizeof(std::uint32_t));
  return note;
}

RawOperands SegmentDecoder::read_operands(std::uint64_t code, Layout& layout) {
  std::vector<std::uint64_t>& numbers = layout.last_numbers;
  if ((code & kNewNumbers) != 0) {
    for (std::uint64_t& number : numbers) in_.numbers.delta(number);
  }
  const std::size_t count = layout.tensor_count;
  if (with_addresses_) return {numbers, addresses_.read(count, in_)};
  if (no_addresses_.size() < count) no_addresses_.resize(count);
  return {numbers, {no_addresses_.data(), count}};
}

Ticks SegmentDecoder::read_ticks() {
  return {current().ticks += (in_.ticks_high.varint() << 8) + in_.ticks_low.byte()};
}

SegmentDecoder::ThreadState& SegmentDecoder::read_known_thread() {
  const auto found = threads_.find(in_.details.varint());
  if (found == threads_.end()) throw CorruptionError("a record names a thread that is not there");
  return found->second;
}

SegmentDecoder::ThreadState& SegmentDecoder::current() {
  if (current_ == nullptr) throw CorruptionError("a record belongs to no thread");
  return *current_;
}

}  // namespace optap::capture
