#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdlib>

namespace optap::preload {

/// Holds the sizes of the blocks that the CPU's allocator has given out, which it does not keep
/// itself.
///
/// It takes no lock, so neither a fork nor a stopped thread can block it. A block goes into its
/// bucket in the first of several ever larger tables that has room there, and never moves. Only the
/// thread that owns a block adds or removes it.
class LiveBlocks {
 public:
  /// Returns false if memory has run out.
  bool add(const void* address, std::uint64_t bytes) {
    for (unsigned level = 0; level < kLevels; ++level) {
      if (tables_[level].load(std::memory_order_acquire) == nullptr && !make_table(level)) break;
      for (Slot& slot : bucket(level, address)) {
        const void* none = nullptr;
        if (slot.address.load(std::memory_order_relaxed) != nullptr ||
            !slot.address.compare_exchange_strong(none, address, std::memory_order_acquire))
          continue;
        slot.bytes = bytes;
        return true;
      }
    }
    return false;
  }

  /// Returns its size, or 0 if it is not known.
  std::uint64_t remove(const void* address) {
    for (unsigned level = 0; level < kLevels; ++level) {
      if (tables_[level].load(std::memory_order_acquire) == nullptr) break;
      for (Slot& slot : bucket(level, address)) {
        if (slot.address.load(std::memory_order_relaxed) != address) continue;
        const std::uint64_t bytes = slot.bytes;
        slot.address.store(nullptr, std::memory_order_release);
        return bytes;
      }
    }
    return 0;
  }

  /// Is called in a forked child. It leaves the tables' pages shared with the parent.
  void forget() { std::ranges::fill(tables_, nullptr); }

 private:
  struct Slot {
    std::atomic<const void*> address;
    std::uint64_t bytes;
  };
  using Bucket = std::array<Slot, 8>;

  static constexpr unsigned kLevels = 10;

  /// A table has two to this power of buckets.
  static constexpr unsigned bits_of(unsigned level) { return 10 + (2 * level); }

  Bucket& bucket(unsigned level, const void* address) {
    const std::uint64_t hash = reinterpret_cast<std::uintptr_t>(address) * 0x9e3779b97f4a7c15U;
    return tables_[level].load(std::memory_order_relaxed)[hash >> (64 - bits_of(level))];
  }

  [[gnu::noinline, gnu::cold]] bool make_table(unsigned level) {
    // Pages from calloc take no memory until they are used.
    auto* const made =
        static_cast<Bucket*>(std::calloc(std::size_t{1} << bits_of(level), sizeof(Bucket)));
    if (Bucket* none = nullptr; !tables_[level].compare_exchange_strong(none, made))
      std::free(made);
    return tables_[level] != nullptr;
  }

  std::array<std::atomic<Bucket*>, kLevels> tables_{};
};

}  // namespace optap::preload
