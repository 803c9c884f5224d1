#include "formats/capture/codec/address_codec.hpp"

#include <algorithm>
#include <utility>

#include "formats/base/pointer_cache.hpp"
#include "formats/wire/tensor_ages.hpp"

// Each code stands for one field and perhaps those after it. It is 0 for a field that is stored
// in full. Otherwise it is 4 times the distance to a tensor with the same field, plus the number
// of following fields that are the same there too. A code of 1 to 3 before those gives the tensor's
// ages, where they are not the usual ones.

namespace optap::capture {
namespace {

constexpr std::array kFields{&TensorAddress::impl, &TensorAddress::storage, &TensorAddress::data};

/// The codes 1 and 2 stand for a new tensor and a new view.
constexpr std::array kCommonAges{wire::pack_ages(wire::Age::fresh, wire::Age::fresh),
                                 wire::pack_ages(wire::Age::fresh, wire::Age::seen)};
/// A byte follows, with the ages that are usual from this tensor on.
constexpr std::uint8_t kUsualAgesCode = 3;

}  // namespace

AddressWriter::LastUse& AddressWriter::Table::slot(std::uint64_t value) {
  return slots[trace::AddressHash()(value) & (slots.size() - 1)];
}

void AddressWriter::Table::grow(std::uint64_t TensorAddress::* field) {
  for (const LastUse& seen : std::exchange(slots, std::vector<LastUse>(2 * slots.size()))) {
    if (seen.position != 0) slot(seen.address.*field) = seen;
  }
}

// Returns how many fields it has stored.
template <std::size_t Field>
std::size_t AddressWriter::write_from(const TensorAddress& address, Columns<ByteWriter>& out) {
  Table& table = tables_[Field];
  const std::uint64_t value = address.*kFields[Field];
  LastUse& seen = table.slot(value);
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
    __builtin_prefetch(&tables_[field].slot(wire::without_ages(address.*kFields[field])), 1);
  }
}

void AddressWriter::write_ages(std::uint8_t ages, ByteWriter& out) {
  if (ages == kCommonAges[0] || ages == kCommonAges[1]) {
    out.byte(ages == kCommonAges[0] ? 1 : 2);
  } else if (std::exchange(usual_ages_, ages) != ages) {
    out.byte(kUsualAgesCode);
    out.byte(ages);
  }
}

void AddressWriter::write(const TensorAddress& address, Columns<ByteWriter>& out) {
  ++position_;
  write_ages(static_cast<std::uint8_t>(address.data >> wire::kAgesShift), out.reuses);
  const TensorAddress bare{address.impl, address.storage, wire::without_ages(address.data)};
  std::size_t stored = write_from<0>(bare, out);
  if (stored == 1) stored += write_from<1>(bare, out);
  if (stored == 2) write_from<2>(bare, out);
}

// It writes field by field and in place, since a tensor that is then copied whole would stall.
std::span<const TensorAddress> AddressReader::read(std::size_t count, Columns<ByteReader>& in) {
  if (history_.size() - size_ < count) [[unlikely]] {
    make_room(count);
  }
  const std::span<TensorAddress> tensors(history_.data() + size_, count);
  ByteReader codes = in.reuses;
  for (TensorAddress& address : tensors) {
    std::uint64_t first_code = codes.varint();
    std::uint8_t ages = usual_ages_;
    if (first_code - 1 < kUsualAgesCode) {
      if (first_code == kUsualAgesCode) usual_ages_ = codes.byte();
      ages = first_code == kUsualAgesCode ? usual_ages_ : kCommonAges[first_code - 1];
      first_code = codes.varint();
    }
    const TensorAddress* earlier = nullptr;
    std::uint64_t more = 0;
    const auto next = [&](auto field) {
      if (more > 0) {
        --more;
      } else if (const std::uint64_t code = field == 0 ? first_code : codes.varint(); code == 0) {
        return in.addresses.delta(last_in_full_[field]);
      } else {
        more = code % 4;
        if ((code / 4) - 1 >= std::min<std::uint64_t>(size_, kAddressReach) ||
            field + more >= kFields.size()) [[unlikely]] {
          throw CorruptionError("a tensor refers to one that is not there");
        }
        earlier = &address - (code / 4);
      }
      return earlier->*kFields[field];
    };
    address.impl = next(std::integral_constant<std::size_t, 0>());
    address.storage = next(std::integral_constant<std::size_t, 1>());
    address.data = wire::with_ages(next(std::integral_constant<std::size_t, 2>()), ages);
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
