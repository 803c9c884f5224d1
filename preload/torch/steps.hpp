/// Counts steps in a job that is traced in windows.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "preload/torch/step_counter.hpp"

namespace optap::preload {

enum class Counting : std::uint8_t {
  off,
  ranges,
  ops,  ///< A marker names an operator, so those must be seen outside windows too.
};

/// What the markers now in force need.
Counting counting_needed();

/// What an op is to the counters, from its begin to its end.
struct StepRole {
  bool is_range = false;
  std::uint8_t marks = 0;  ///< A bit for each counter.

  explicit operator bool() const { return is_range || marks != 0; }
};

/// One thread's part of the count.
class ThreadSteps {
 public:
  StepRole enter(std::string_view name, bool is_range);
  void leave(StepRole role);

 private:
  struct Count {
    StepCounter counter;
    std::uint32_t round = 0;
    bool has_marker = false;
    std::uint64_t ended = 0;
  };

  std::array<Count, 2> counts_;
};

}  // namespace optap::preload
