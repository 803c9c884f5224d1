#include "collector/ingest/signature_matcher.hpp"

namespace optap::collector {

using wire::ValueKind;

void SignatureMatcher::compile(Label label, std::span<const Word> values) {
  size_ = values.size();
  words_.assign({label.header, label.op});
  words_.insert(words_.end(), values.begin(), values.end());
  words_.insert(words_.end(), size_, ~Word{0});
  variables_.clear();

  for (std::size_t next = 0; next < size_;) {
    const Word head = values[next++];
    switch (wire::kind_of(head)) {
      case ValueKind::tensor:
        for (std::size_t word = 0; word < kAddressWords; ++word) open(next++, 0);
        add_variable(next++, 0, true);
        next += std::size_t{2} * wire::load_record<wire::TensorHead>(&head).rank;
        break;
      case ValueKind::small_int:
        add_variable(next - 1, 8);
        break;
      case ValueKind::complex:
        add_variable(next++);
        [[fallthrough]];
      case ValueKind::wide_int:
      case ValueKind::unsigned_int:
      case ValueKind::real:
        add_variable(next++);
        break;
      case ValueKind::string:
        next += wire::words_for_bytes(wire::payload_of(head));
        break;
      default:
        break;
    }
  }
}

void SignatureMatcher::open(std::size_t position, unsigned shift) {
  if (position >= size_) throw CorruptRing("a value runs past its record");
  const Word kept = (Word{1} << shift) - 1;
  words_[kLabelWords + position] &= kept;
  words_[kLabelWords + size_ + position] = kept;
}

void SignatureMatcher::add_variable(std::size_t position, std::uint16_t shift, bool is_offset) {
  open(position, shift);
  variables_.push_back(
      {static_cast<std::uint32_t>(position), shift, static_cast<std::uint16_t>(is_offset)});
}

}  // namespace optap::collector
