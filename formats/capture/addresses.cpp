#include "formats/capture/addresses.hpp"

#include <algorithm>
#include <utility>

#include "formats/trace/memo.hpp"

// Each code stands for one field and perhaps those after it. It is 0 for a field that is stored
// in full. Otherwise it is 4 times the distance to a tensor with the same field, plus the number
// of following fields that are the same there too.

namespace optap::capture {
namespace {

constexpr std::array kFields{&TensorAddress::impl, &TensorAddress::storage, &TensorAddress::data};

}  // namespace

AddressWriter::Sighting& AddressWriter::Table::slot(std::uint64_t value) {
  return slots[trace::AddressHash()(value) & (slots.size() - 1)];
}

void AddressWriter::Table::grow(std::uint64_t TensorAddress::* field) {
  for (const Sighting& seen : std::exchange(slots, std::vector<Sighting>(2 * slots.size()))) {
    if (seen.position != 0) slot(seen.address.*field) = seen;
  }
}

// Returns how many fields it has stored.
template <std::size_t Field>
std::size_t AddressWriter::write_from(const TensorAddress& address, Columns<ByteWriter>& out) {
  Table& table = tables_[Field];
  const std::uint64_t value = address.*kFields[Field];
  Sighting& seen = table.slot(value);
  const bool was_empty = seen.position == 0;
  const std::uint64_t distance = position_ - seen.position;
  const bool found = distance <= kAddressReach && seen.address.*kFields[Field] == value;
  const bool same_storage = Field == 0 && seen.address.storage == address.storage;
  const bool same_data = (same_storage || Field == 1) && seen.address.data == address.data;
  seen.address = address;
  seen.position = position_;
  if (found) [[likely]] {
    const unsigned more = unsigned{same_storage} + unsigned{same_data};
    out.reuses.varint((distance * 4) + more);
    return 1 + more;
  }
  out.reuses.byte(0);
  out.addresses.delta(value, table.last_in_full);
  if (was_empty && ++table.used > table.slots.size() / 4 &&
      table.slots.size() < kAddressReach / 2) {
    table.grow(kFields[Field]);
  }
  return 1;
}

void AddressWriter::prefetch(const TensorAddress& address) {
  for (std::size_t field = 0; field < kFields.size(); ++field) {
    __builtin_prefetch(&tables_[field].slot(address.*kFields[field]), 1);
  }
}

void AddressWriter::write(const TensorAddress& address, Columns<ByteWriter>& out) {
  ++position_;
  std::size_t stored = write_from<0>(address, out);
  if (stored == 1) stored += write_from<1>(address, out);
  if (stored == 2) write_from<2>(address, out);
}

// Field by field and in place: a tensor that is copied whole just after that stalls the processor.
std::span<const TensorAddress> AddressReader::read(std::size_t count, Columns<ByteReader>& in) {
  if (history_.size() - size_ < count) [[unlikely]] {
    make_room(count);
  }
  const std::span<TensorAddress> tensors(history_.data() + size_, count);
  ByteReader codes = in.reuses;
  for (TensorAddress& address : tensors) {
    const TensorAddress* earlier = nullptr;
    std::uint64_t more = 0;
    const auto next = [&](auto field) {
      if (more > 0) {
        --more;
      } else if (const std::uint64_t code = codes.varint(); code == 0) {
        return in.addresses.delta(last_in_full_[field]);
      } else {
        more = code % 4;
        if ((code / 4) - 1 >= std::min<std::uint64_t>(size_, kAddressReach) ||
            field + more >= kFields.size()) [[unlikely]] {
          throw Damage("a tensor refers to one that is not there");
        }
        earlier = &address - (code / 4);
      }
      return earlier->*kFields[field];
    };
    address.impl = next(std::integral_constant<std::size_t, 0>());
    address.storage = next(std::integral_constant<std::size_t, 1>());
    address.data = next(std::integral_constant<std::size_t, 2>());
    ++size_;
  }
  in.reuses = codes;
  return tensors;
}

void AddressReader::make_room(std::size_t count) {
  const std::size_t kept = std::min<std::size_t>(size_, kAddressReach);
  if (kept < size_) std::copy_n(history_.data() + (size_ - kept), kept, history_.data());
  size_ = kept;
  history_.resize(std::max(history_.size(), (3 * kept) + count));
}

}  // namespace optap::capture
