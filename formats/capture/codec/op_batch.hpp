/// Begins and ends are nearly all of a capture, so they travel in batches. Each stage then runs a
/// tight loop, and one that follows only the open ops can pass over those that a batch holds whole.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "formats/capture/codec/records.hpp"

namespace optap::capture {

/// Holds all that the records of one call or one result share. Whoever makes the batches owns it.
struct OpForm {
  /// A `SegmentEncoder` notes here how it has defined the form, which spares it a look-up.
  struct Definition {
    std::uint32_t segment = 0;
    std::uint32_t number = 0;
    std::uint32_t last_numbers = 0;
  };

  static OpForm of(const trace::CallPtr& call);
  static OpForm of(const trace::SignaturePtr& result);

  // One of these two is null.
  const trace::CallPtr* call = nullptr;
  const trace::SignaturePtr* result = nullptr;
  /// The collector only stores values, so it never builds them. It gives them here as
  /// `write_signature` would, and its call or result has none, but says whether they are partial.
  std::string_view stored_signature;
  std::uint32_t number_count = 0;
  std::uint32_t tensor_count = 0;
  mutable Definition definition;
  /// Its values are whole. A call is also synchronous, and no range, backward node or step.
  bool is_plain = false;
  trace::ShapeRole shape_role = trace::ShapeRole::none;  ///< It is that of a call's operator.
};

/// This is a begin or an end.
struct OpRecord {
  Ticks ticks;
  std::int64_t sequence = -1;
  const OpForm* form = nullptr;
  const trace::Stack* stack = &trace::kNoStack;
  // Its operands start at these places among those of its batch.
  std::uint32_t numbers = 0;
  std::uint32_t tensors = 0;
  bool is_begin = false;
  bool is_plain = false;
};

/// Names an open op by its thread, and by how many of that thread's open ops began after it.
struct EndTarget {
  ThreadIndex thread = 0;
  std::uint32_t above = 0;
};

/// Holds records that one thread wrote in a row, and at least one.
struct OpBatch {
  ThreadIndex thread = 0;
  std::span<const OpRecord> records;
  const std::uint64_t* numbers = nullptr;
  std::span<const TensorAddress> tensors;  ///< They are in the order of their records.
  std::size_t closed = 0;                  ///< It ends so many ops that began before it.
  std::size_t left_open = 0;
  /// An end closes the thread's innermost op, or else it is a batch of its own, with a target.
  std::optional<EndTarget> target;

  [[nodiscard]] std::size_t begins() const { return (records.size() + left_open - closed) / 2; }
  [[nodiscard]] EndTarget end_target() const { return target.value_or(EndTarget{thread, 0}); }

  /// Gives one of its records to `sink.on_begin` or `sink.on_end`.
  template <class Sink>
  [[gnu::always_inline]] void pass(const OpRecord& record, Sink& sink) const {
    const OpForm& form = *record.form;
    const RawOperands operands{{numbers + record.numbers, form.number_count},
                               {tensors.data() + record.tensors, form.tensor_count}};
    if (record.is_begin) {
      sink.on_begin({thread, record.ticks, record.sequence, *form.call, operands, *record.stack});
    } else {
      const EndTarget op = end_target();
      sink.on_end({op.thread, op.above, thread, record.ticks, *form.result, operands});
    }
  }
};

/// Returns the last begin that does not end among `records`, or null.
inline const OpRecord* innermost_open(std::span<const OpRecord> records) {
  std::ptrdiff_t ends = 0;
  for (std::size_t index = records.size(); index-- > 0;) {
    ends += records[index].is_begin ? -1 : 1;
    if (ends < 0) return &records[index];
  }
  return nullptr;
}

/// Calls `take` with the `count` begins that `records` leave open, from the outermost in.
template <class Take>
void for_each_open(std::span<const OpRecord> records, std::size_t count, const Take& take) {
  const OpRecord* const begin = count > 0 ? innermost_open(records) : nullptr;
  if (begin == nullptr) return;
  for_each_open({records.data(), begin}, count - 1, take);
  take(*begin);
}

/// Gathers the records of the next batch. Its owner holds their operands.
class OpBuffer {
 public:
  [[nodiscard]] bool empty() const { return size_ == 0; }
  /// A batch stays small enough for the processor's first cache.
  [[nodiscard]] bool is_full() const {
    return size_ == records_.size() || operands_ > kMostOperands;
  }
  /// These two count the operands of the records so far.
  [[nodiscard]] std::uint32_t numbers() const { return operands_; }
  [[nodiscard]] std::uint32_t tensors() const { return tensors_; }

  /// Adds an end, or with a `stack` a begin. The buffer must not be full.
  [[gnu::always_inline]] void add(const OpForm& form, Ticks ticks, std::uint32_t numbers,
                                  const trace::Stack* stack = nullptr, std::int64_t sequence = -1) {
    const bool is_begin = stack != nullptr;
    records_[size_++] = {ticks,   sequence, &form,    is_begin ? stack : &trace::kNoStack,
                         numbers, tensors_, is_begin, form.is_plain};
    operands_ += form.number_count;
    tensors_ += form.tensor_count;
    if (is_begin) {
      ++left_open_;
    } else {
      left_open_ -= left_open_ > 0 ? 1 : 0;
    }
    begins_ += is_begin ? 1 : 0;
  }

  /// Leaves the buffer empty. The batch lasts until the next `add`.
  OpBatch take(ThreadIndex thread, const std::uint64_t* numbers, const TensorAddress* tensors,
               std::optional<EndTarget> target = {}) {
    const OpBatch batch{.thread = thread,
                        .records = {records_.data(), size_},
                        .numbers = numbers,
                        .tensors = {tensors, tensors_},
                        .closed = size_ + left_open_ - (2 * begins_),
                        .left_open = left_open_,
                        .target = target};
    clear();
    return batch;
  }

  void clear() { size_ = begins_ = left_open_ = operands_ = tensors_ = 0; }

 private:
  static constexpr std::uint32_t kMostOperands = 2048;

  std::size_t size_ = 0;
  std::size_t begins_ = 0;
  std::size_t left_open_ = 0;
  std::uint32_t operands_ = 0;
  std::uint32_t tensors_ = 0;
  std::array<OpRecord, 128> records_;
};

}  // namespace optap::capture
