#include "preload/sources/cuda/buffers.hpp"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <utility>

#include "formats/wire/clock.hpp"

namespace optap::preload {
namespace {

/// The pool keeps many, since freeing so large a block changes how malloc serves the job.
constexpr std::size_t kMaxFreeBuffers = 32;

// A profiler that takes CUPTI over unseen is handed these, and frees them as if they were its own.
std::uint8_t* new_buffer(std::size_t bytes) {
  return static_cast<std::uint8_t*>(std::malloc(bytes));
}

}  // namespace

// A job with windows asks for buffers more often, and CUPTI zeroes each one on the job's thread.
BufferPool::BufferPool(bool has_windows)
    : has_windows_(has_windows),
      bytes_(has_windows ? std::size_t{128} << 10 : std::size_t{1} << 20),
      spare_(new_buffer(bytes_)) {
  free_.reserve(kMaxFreeBuffers);
  lent_.reserve(kMaxFreeBuffers);
}

std::uint8_t* BufferPool::acquire(bool may_refuse) {
  const std::scoped_lock lock(mutex_);
  std::uint8_t* const buffer = free_.empty() ? new_buffer(bytes_) : free_.back();
  if (buffer == nullptr) return may_refuse ? nullptr : spare_;
  if (!free_.empty()) free_.pop_back();
  return lent_.emplace_back(buffer);
}

// CUPTI withholds a buffer that holds unfinished work. If the job always has work queued, a window
// thus gets its last buffer only after that has filled. So the limit follows the rate of records.
// It at most doubles, since a burst of launches says little about the rate that follows.
std::size_t BufferPool::next_record_limit() const {
  constexpr std::chrono::nanoseconds kTimeToFill = std::chrono::milliseconds(100);
  constexpr std::int64_t kMinRecords = 8;
  constexpr std::int64_t kMaxRecords = 4096;
  [[gnu::tls_model("initial-exec")]] static constinit thread_local struct {
    std::chrono::nanoseconds time{};
    std::int64_t limit = kMinRecords;
  } last;
  if (!has_windows_) return 0;
  const std::chrono::nanoseconds now = wire::monotonic_now();
  const auto elapsed = std::max(now - std::exchange(last.time, now), kTimeToFill / 2);
  last.limit =
      std::clamp<std::int64_t>(last.limit * kTimeToFill / elapsed, kMinRecords, kMaxRecords);
  return static_cast<std::size_t>(last.limit);
}

void BufferPool::release(std::uint8_t* buffer) {
  const std::scoped_lock lock(mutex_);
  if (std::erase(lent_, buffer) == 0) return;
  std::erase(marked_, buffer);
  if (free_.size() < kMaxFreeBuffers) return free_.push_back(buffer);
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
