#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <vector>

#include "collector/ingest/ring_reader.hpp"
#include "formats/capture/codec/records.hpp"

namespace optap::collector {

/// Recognises the records of one call or result without parsing them, and extracts what varies.
class SignatureMatcher {
 public:
  /// Holds what a record shows outside its values: its header, forward thread and operator.
  struct Label {
    Word header = 0;
    Word op = 0;
  };

  /// Makes this the matcher of `values`. Throws `CorruptRing` rather than read out of bounds.
  void compile(Label label, std::span<const Word> values);

  [[nodiscard]] bool matches(Label label, std::span<const Word> values) const {
    if (values.size() != size_) return false;
    const Word* const fixed = words_.data() + kLabelWords;
    const Word* const mask = fixed + values.size();
    Word differs = (label.header ^ words_[0]) | (label.op ^ words_[1]);
    for (std::size_t index = 0; index < values.size(); ++index) {
      differs |= (values[index] & mask[index]) ^ fixed[index];
    }
    return differs == 0;
  }

  /// `values` must match, and have their record's three words or more before them. Each buffer must
  /// be as long as they are.
  capture::RawOperands extract(std::span<const Word> values, std::uint64_t* numbers,
                               capture::TensorAddress* tensors) const {
    std::uint64_t* number = numbers;
    capture::TensorAddress* tensor = tensors;
    for (const Variable variable : variables_) {
      // A tensor's addresses stand before its offset. Copying the words before every number is
      // cheaper than asking first whether it is an offset.
      const Word* const word = values.data() + variable.position;
      *number++ = static_cast<std::uint64_t>(static_cast<std::int64_t>(*word) >> variable.shift);
      std::memcpy(static_cast<void*>(tensor), word - kAddressWords, sizeof *tensor);
      tensor += variable.is_offset;
    }
    return {{numbers, number}, {tensors, tensor}};
  }

  void prefetch() const {
    for (std::size_t part = 0; part <= 4; ++part)
      __builtin_prefetch(words_.data() + (words_.size() * part / 4));
    __builtin_prefetch(variables_.data());
  }

  /// Two matchers have equal keys if they match the same records.
  [[nodiscard]] std::string_view key() const {
    return {reinterpret_cast<const char*>(words_.data()), (kLabelWords + size_) * sizeof(Word)};
  }

 private:
  static constexpr std::size_t kLabelWords = 2;
  static constexpr std::size_t kAddressWords = wire::kWordsOf<capture::TensorAddress>;
  static_assert(offsetof(wire::TensorBody, offset) == sizeof(capture::TensorAddress));
  static_assert(wire::kWordsOf<wire::EndRecord> >= kAddressWords);

  /// The word at `position`, above its lowest `shift` bits, is a number.
  struct Variable {
    std::uint32_t position;
    std::uint16_t shift;
    std::uint16_t is_offset;
  };

  /// Leaves the bits of a word above its lowest `shift` out of the comparison.
  void open(std::size_t position, unsigned shift);
  void add_variable(std::size_t position, std::uint16_t shift = 0, bool is_offset = false);

  std::size_t size_ = SIZE_MAX;
  std::vector<Word> words_;  ///< It holds the label, the values' fixed bits and their mask.
  std::vector<Variable> variables_;
};

}  // namespace optap::collector
