#include "preload/cuda/buffers.hpp"

#include <cstdlib>

namespace optap::preload {
namespace {

// A profiler that takes CUPTI over unseen is handed these, and frees them as if they were its own.
std::uint8_t* new_buffer() {
  return static_cast<std::uint8_t*>(std::malloc(BufferPool::kBytes));
}

}  // namespace

BufferPool::BufferPool() : spare_(new_buffer()) {}

std::uint8_t* BufferPool::lend(bool may_refuse) {
  ++lent_;
  for (auto& slot : free_) {
    if (std::uint8_t* const buffer = slot.exchange(nullptr)) return buffer;
  }
  std::uint8_t* const buffer = new_buffer();
  if (buffer == nullptr) --lent_;
  return buffer != nullptr || may_refuse ? buffer : spare_;
}

void BufferPool::take_back(std::uint8_t* buffer) {
  if (buffer == nullptr || is_spare(buffer)) return;
  --lent_;
  for (auto& slot : free_) {
    std::uint8_t* empty = nullptr;
    if (slot.compare_exchange_strong(empty, buffer)) return;
  }
  std::free(buffer);
}

}  // namespace optap::preload
