/// Whether a recorded tensor and its storage have been recorded before. Allocators reuse addresses,
/// so those alone do not tell. It travels in the top byte of the address of the tensor's data, in
/// rings and in a capture's records.
#pragma once

#include <cstdint>

namespace optap::wire {

enum class Age : std::uint8_t {
  unknown,
  fresh,  ///< No earlier record holds this object, whatever lay at its address.
  seen,   ///< It has been at its address since an earlier record.
};

inline constexpr unsigned kAgesShift = 56;

constexpr std::uint8_t pack_ages(Age tensor, Age storage) {
  return static_cast<std::uint8_t>(static_cast<unsigned>(tensor) | static_cast<unsigned>(storage)
                                                                       << 2);
}

constexpr std::uint64_t without_ages(std::uint64_t data) {
  return data & ((std::uint64_t{1} << kAgesShift) - 1);
}

constexpr std::uint64_t with_ages(std::uint64_t data, std::uint8_t ages) {
  return without_ages(data) | std::uint64_t{ages} << kAgesShift;
}

constexpr Age tensor_age(std::uint64_t data) {
  return static_cast<Age>((data >> kAgesShift & 3) % 3);
}

constexpr Age storage_age(std::uint64_t data) {
  return tensor_age(data >> 2);
}

}  // namespace optap::wire
