#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "formats/trace/events.hpp"

namespace optap::tools {

/// Remembers the forward ops of one thread that a backward op may yet lead back to.
///
/// Ops show the sequence number that the next autograd node will get, so of all that show a
/// number, the last made its node.
class ForwardOps {
 public:
  void add(std::int64_t sequence, trace::ForwardOp op) {
    if (slots_.empty()) first_ = sequence;
    const std::size_t index = slot_of(sequence);
    if (index >= slots_.size()) slots_.resize(index + 1);
    slots_[newest_ = index] = {sequence, std::move(op)};
  }

  /// A caller uses this when a later op with the same number may have been lost.
  void forget_newest() {
    if (!slots_.empty()) slots_[newest_] = Slot{};
  }

  [[nodiscard]] std::optional<trace::ForwardOp> find(std::int64_t sequence) const {
    const std::size_t index = slot_of(sequence);
    if (index >= slots_.size() || slots_[index].sequence != sequence) return std::nullopt;
    return slots_[index].op;
  }

 private:
  /// A backward op finds its forward op unless this many nodes were made in between.
  static constexpr std::size_t kReach = 1 << 18;

  struct Slot {
    std::int64_t sequence = INT64_MIN;
    trace::ForwardOp op;
  };

  [[nodiscard]] std::size_t slot_of(std::int64_t sequence) const {
    return (static_cast<std::size_t>(sequence) - static_cast<std::size_t>(first_)) % kReach;
  }

  std::vector<Slot> slots_;
  std::int64_t first_ = 0;
  std::size_t newest_ = 0;
};

}  // namespace optap::tools
