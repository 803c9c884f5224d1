/// Tensor addresses are stored as how long ago they were last seen. The addresses themselves wander
/// from step to step, but those distances repeat.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "formats/capture/codec/columns.hpp"
#include "formats/capture/codec/records.hpp"

namespace optap::capture {

/// A reference may reach this many tensors back.
inline constexpr std::uint64_t kAddressReach = 1 << 16;

class AddressWriter {
 public:
  /// Starts fetching what `write` will look at.
  void prefetch(const TensorAddress& address);
  void write(const TensorAddress& address, Columns<ByteWriter>& out);

 private:
  struct alignas(32) LastUse {
    TensorAddress address;
    std::uint64_t position = 0;
  };

  /// Remembers where one field's values were last seen, by their hash. A collision forgets the
  /// older. It grows with the job, since a small table stays in the processor's cache.
  struct Table {
    std::vector<LastUse> slots = std::vector<LastUse>(256);
    std::size_t used = 0;
    std::uint64_t last_in_full = 0;

    LastUse& slot(std::uint64_t value);
    void grow(std::uint64_t TensorAddress::* field);
  };

  void write_ages(std::uint8_t ages, ByteWriter& out);
  template <std::size_t Field>
  std::size_t write_from(const TensorAddress& address, Columns<ByteWriter>& out);

  std::array<Table, 3> tables_;
  /// It starts out of reach of the slots that are still empty.
  std::uint64_t position_ = kAddressReach;
  std::uint8_t usual_ages_ = 0;
};

class AddressReader {
 public:
  /// Returns the next `count` tensors. They last until the next call.
  std::span<const TensorAddress> read(std::size_t count, Columns<ByteReader>& in);

 private:
  /// Keeps what is still in reach, and leaves room for `count` more behind it.
  void make_room(std::size_t count);

  std::vector<TensorAddress> history_;  ///< It is filled up to `size_`, oldest first.
  std::size_t size_ = 0;
  std::array<std::uint64_t, 3> last_in_full_{};
  std::uint8_t usual_ages_ = 0;
};

}  // namespace optap::capture
