#pragma once

#include <tsl/robin_map.h>

#include <atomic>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/wire/frames_and_allocations.hpp"
#include "preload/transport/ring_writer.hpp"

namespace optap::preload {

/// This is the slot of a stack's innermost frame. 0 is the empty stack.
using StackId = std::uint32_t;

/// A longer name or path is cut, and ends in "...".
inline constexpr std::size_t kMaxFrameTextBytes = 8192;

struct FrameText {
  wire::FrameNumbers numbers;
  std::string function;
  std::string file;
  std::string detail;  ///< It holds a module's class, or the build id of a native frame's object.
  /// Its place on the machine's stack orders Python's frames among native ones.
  std::uintptr_t stack_address = 0;
};

/// Stands for the frames that a stack leaves out.
FrameText cut_frame();

/// Mixes two words into a hash.
inline std::uint64_t hash_words(std::uint64_t hash, std::uint64_t one, std::uint64_t other = 0) {
  const __uint128_t product =
      __uint128_t{hash ^ one ^ 0xe7037ed1a0b428dbU} * (other ^ 0x9e3779b97f4a7c15U);
  return static_cast<std::uint64_t>(product) ^ static_cast<std::uint64_t>(product >> 64);
}

std::uint64_t hash_text(std::uint64_t hash, std::string_view text);

/// Rises whenever an address may come to mean something else: code has been freed, or a library
/// loaded.
inline constinit std::atomic<std::uint32_t> address_epoch{0};

/// Says on standard error and in the capture why stacks or calls are missing.
void report_stack_failure(const std::string& text);

/// Holds the frames that one thread has defined in its ring, and finds them again by a hash of
/// addresses. That thread's `StackReader` owns it.
class FrameTable {
 public:
  explicit FrameTable(RingWriter& ring) : ring_(ring) {}

  /// Must be called before any look-up by address.
  void check_epoch() {
    const std::uint32_t now = address_epoch.load(std::memory_order_acquire);
    if (now != epoch_) [[unlikely]] {
      forget_addresses(now);
    }
  }

  /// `key` is a hash of addresses. Returns null if it is not known.
  [[nodiscard]] const StackId* find(std::uint64_t key) {
    // Stacks tend to come in the order in which they first did. Beside a large model, a look-up in
    // the hash table misses the cache.
    if (next_ < stacks_.size() && stacks_[next_].first == key) return &stacks_[next_++].second;
    const auto found = by_address_.find(key);
    if (found == by_address_.end()) return nullptr;
    next_ = found->second + 1;
    return &stacks_[found->second].second;
  }
  void remember(std::uint64_t key, StackId stack);

  /// Makes sure of slots for the deepest stack. If it must reuse them, `generation` rises.
  void make_room();
  [[nodiscard]] std::uint32_t generation() const { return generation_; }

  /// Defines `frames`, outermost first, inside `outer`. Returns nothing if the ring had no room.
  std::optional<StackId> define(StackId outer, std::span<const FrameText> frames);

 private:
  void forget_addresses(std::uint32_t epoch);

  std::uint32_t epoch_ = 0;
  std::uint32_t generation_ = 0;
  std::vector<std::pair<std::uint64_t, StackId>> stacks_;  ///< Each has its key.
  std::size_t next_ = 0;
  tsl::robin_map<std::uint64_t, std::size_t> by_address_;  ///< It gives an index into `stacks_`.
  tsl::robin_map<std::uint64_t, StackId> by_content_;
  RingWriter& ring_;
};

}  // namespace optap::preload
