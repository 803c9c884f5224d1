#pragma once

#include <cstddef>
#include <cstdint>

namespace optap::preload {

/// Returns a number of `Bits` bits, which differs even for addresses that differ only in their high
/// ones.
template <unsigned Bits>
std::size_t address_hash(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) * 0x9e3779b97f4a7c15U >> (64 - Bits);
}

}  // namespace optap::preload
