#include "preload/sources/cuda/buffers.hpp"

#include <cstdlib>

namespace optap::preload {
namespace {

/// Many, since freeing so large a block changes how malloc serves the job.
constexpr std::size_t kMostKept = 32;

// A profiler that takes CUPTI over unseen is handed these, and frees them as if they were its own.
std::uint8_t* new_buffer(std::size_t bytes) {
  return static_cast<std::uint8_t*>(std::malloc(bytes));
}

}  // namespace

BufferPool::BufferPool(std::size_t bytes) : bytes_(bytes), spare_(new_buffer(bytes)) {
  free_.reserve(kMostKept);
  lent_.reserve(kMostKept);
}

std::uint8_t* BufferPool::lend(bool may_refuse) {
  const std::scoped_lock lock(mutex_);
  std::uint8_t* const buffer = free_.empty() ? new_buffer(bytes_) : free_.back();
  if (buffer == nullptr) return may_refuse ? nullptr : spare_;
  if (!free_.empty()) free_.pop_back();
  return lent_.emplace_back(buffer);
}

void BufferPool::take_back(std::uint8_t* buffer) {
  const std::scoped_lock lock(mutex_);
  if (std::erase(lent_, buffer) == 0) return;
  std::erase(marked_, buffer);
  if (free_.size() < kMostKept) return free_.push_back(buffer);
  std::free(buffer);
}

bool BufferPool::all_are_back() {
  const std::scoped_lock lock(mutex_);
  return lent_.empty();
}

void BufferPool::mark_lent() {
  const std::scoped_lock lock(mutex_);
  marked_ = lent_;
}

bool BufferPool::marked_are_back() {
  const std::scoped_lock lock(mutex_);
  return marked_.empty();
}

}  // namespace optap::preload
