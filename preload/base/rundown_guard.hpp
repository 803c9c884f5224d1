#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>

#include "preload/base/address_hash.hpp"
#include "preload/base/wait_until.hpp"

namespace optap::preload {

/// Lets threads into short stretches of code until one closes it and waits for them to leave.
/// Nobody waits to get in.
class RundownGuard {
 public:
  /// Keeps its thread inside for as long as it lives, if it converts to true.
  class Pass {
   public:
    explicit Pass(RundownGuard& guard) : count_(guard.shard()) {
      ++count_;
      admitted_ = guard.closers_ == 0;
    }
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass() { count_.fetch_sub(1, std::memory_order_release); }

    explicit operator bool() const { return admitted_; }

   private:
    std::atomic<std::uint32_t>& count_;
    bool admitted_;
  };

  /// Returns false if it gave up on a thread that stayed inside, such as one that a debugger has
  /// stopped.
  bool close(std::chrono::milliseconds timeout = std::chrono::seconds(2)) {
    ++closers_;
    const auto is_empty = [](const Shard& shard) { return shard.count == 0; };
    return wait_until([&] { return std::ranges::all_of(shards_, is_empty); }, timeout,
                      std::chrono::microseconds(100));
  }

  /// It stays closed until all that have closed it have called this.
  void open() { --closers_; }

  /// Is called in a forked child, where the other threads are gone.
  void reset() {
    for (Shard& shard : shards_) shard.count = 0;
    closers_ = 0;
  }

 private:
  struct alignas(64) Shard {
    std::atomic<std::uint32_t> count{0};
  };

  /// Threads spread over the shards, so that they seldom share a cache line.
  std::atomic<std::uint32_t>& shard() {
    return shards_[address_hash<4>(__builtin_thread_pointer())].count;
  }

  std::array<Shard, 16> shards_{};
  std::atomic<std::uint32_t> closers_{0};
};

}  // namespace optap::preload
