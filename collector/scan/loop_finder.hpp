#pragma once

#include <tsl/robin_map.h>

#include <cstdint>
#include <optional>
#include <string>

#include "formats/trace/values.hpp"

namespace optap::collector {

/// An op that comes once in each turn of a loop.
struct LoopMarker {
  std::string name;
  std::uint64_t calls = 0;
};

/// Looks for the loop of a thread that has no optimizer, as in inference: for ops that come back
/// after an equal number of others.
class LoopFinder {
 public:
  /// Each op that has only user ranges around it, in order.
  void add(const trace::Operator& op);

  [[nodiscard]] std::uint64_t ops() const { return ops_; }
  /// Of the longest loop that holds a good part of the ops, the op that comes last.
  [[nodiscard]] std::optional<LoopMarker> marker() const;

 private:
  struct Rhythm {
    LoopMarker marker;
    std::uint64_t last = 0;
    std::uint64_t gap = 0;      ///< Between its last two calls.
    std::uint64_t repeats = 0;  ///< Gaps that equal the one before.
    std::uint64_t covered = 0;  ///< The ops in those.
  };

  tsl::robin_map<std::uint64_t, Rhythm> by_name_;
  std::uint64_t ops_ = 0;
};

}  // namespace optap::collector
