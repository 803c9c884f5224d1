#include "preload/base/emergency_allocator.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <new>

#include "preload/base/errno_guard.hpp"

namespace optap::preload {
namespace {

/// This is room for the largest of a thread's tables to grow once more.
constexpr std::size_t kReserveBytes = 16 << 20;
/// Tracing goes on up to here, since the last ops before a failure matter most.
constexpr std::size_t kTolerableBytes = 1 << 20;
constexpr std::align_val_t kUsual{alignof(std::max_align_t)};

constinit std::atomic<std::byte*> reserve{nullptr};
constinit std::atomic<std::size_t> reserve_used{0};
void (*on_reserve_low)() = nullptr;

void* from_heap(std::size_t bytes, std::align_val_t alignment) {
  bytes = std::max<std::size_t>(bytes, 1);
  if (alignment <= kUsual) return std::malloc(bytes);
  void* memory = nullptr;
  posix_memalign(&memory, static_cast<std::size_t>(alignment), bytes);
  return memory;
}

[[gnu::cold]] void* from_reserve(std::size_t bytes, std::size_t alignment) {
  const ErrnoGuard keep_errno;
  const std::size_t start = reserve_used.fetch_add(bytes + alignment);
  const std::size_t end = start + bytes + alignment;
  if (reserve == nullptr || end > kReserveBytes) std::abort();
  if (start <= kTolerableBytes && end > kTolerableBytes) on_reserve_low();
  return reserve + ((start + alignment - 1) / alignment * alignment);
}

void* allocate(std::size_t bytes, std::align_val_t alignment) {
  void* const memory = from_heap(bytes, alignment);
  return memory != nullptr ? memory : from_reserve(bytes, static_cast<std::size_t>(alignment));
}

void release(void* memory) {
  const auto first = reinterpret_cast<std::uintptr_t>(reserve.load(std::memory_order_relaxed));
  if (first == 0 || reinterpret_cast<std::uintptr_t>(memory) - first >= kReserveBytes)
    std::free(memory);
}

}  // namespace

void reserve_emergency_memory(void (*on_low)()) {
  on_reserve_low = on_low;
  void* const memory = mmap(nullptr, kReserveBytes, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory != MAP_FAILED) reserve = static_cast<std::byte*>(memory);
}

}  // namespace optap::preload

// None is exported. The runtime's forms for arrays call these.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

void* operator new(std::size_t bytes) {
  return optap::preload::allocate(bytes, optap::preload::kUsual);
}

void* operator new(std::size_t bytes, std::align_val_t alignment) {
  return optap::preload::allocate(bytes, alignment);
}

// Whoever asks this way can do without, and may be asking for a great deal.
void* operator new(std::size_t bytes, const std::nothrow_t& /*unused*/) noexcept {
  return optap::preload::from_heap(bytes, optap::preload::kUsual);
}

void* operator new[](std::size_t bytes, const std::nothrow_t& /*unused*/) noexcept {
  return optap::preload::from_heap(bytes, optap::preload::kUsual);
}

void operator delete(void* memory) noexcept {
  optap::preload::release(memory);
}

void operator delete(void* memory, std::size_t /*unused*/) noexcept {
  optap::preload::release(memory);
}

void operator delete(void* memory, std::align_val_t /*unused*/) noexcept {
  optap::preload::release(memory);
}

void operator delete(void* memory, std::size_t /*unused*/, std::align_val_t /*unused*/) noexcept {
  optap::preload::release(memory);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
