/// Counts the job's steps, so that windows open on them and captures hold their numbers.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "preload/sources/torch/abi/api.hpp"
#include "preload/sources/torch/step_counter.hpp"

namespace optap::preload {

enum class Counting : std::uint8_t {
  off,
  ranges,
  regions,  ///< An optimizer may be compiled, and torch reports compiled code as it does operators.
  ops,      ///< A marker names an operator.
};

/// Tells whether it names an operator, as "aten::mm" does, or a node such as "SumBackward1".
bool names_op(std::string_view marker);

/// What the markers now in force need. From `regions` on, that is a callback for operators.
Counting counting_needed();

/// What an op is to the counters, from its begin to its end.
struct StepRole {
  bool is_range = false;
  std::uint8_t marks = 0;  ///< A bit for each counter.

  explicit operator bool() const { return is_range || marks != 0; }
};

/// One thread's part of the count. Only that thread uses it, from torch's callbacks.
class ThreadSteps {
 public:
  explicit ThreadSteps(const TorchApi& api) : api_(api) {}

  /// Right after the op's begin has been written, or dropped.
  StepRole enter(std::string_view name, bool is_range, bool is_written);
  void leave(StepRole role);

  /// Whether a window closes as the next forward pass begins.
  [[nodiscard]] bool awaits_pass() const { return awaits_pass_; }
  /// Before an op's begin is written. The inputs are empty unless they are recorded.
  void close_if_pass_begins(ValuesView inputs, const Layout& layout);

 private:
  struct Count {
    std::optional<StepCounter> counter;  ///< From the thread's first marker on.
    std::uint32_t round = 0;
  };

  wire::StepMarker enter_update(std::string_view name, const StepTally& tally,
                                std::optional<StepCounter>& counter);
  static wire::StepMarker enter_named(StepTally& tally, std::optional<StepCounter>& counter);
  bool marks_update(std::string_view name);
  wire::MarkerFacts facts_of_optimizer(std::string_view name);
  [[nodiscard]] std::uint64_t sequence() const;
  [[nodiscard]] std::int32_t backward_pass() const;

  const TorchApi& api_;
  bool awaits_pass_ = false;
  std::array<Count, 2> counts_;
  std::uint64_t sequence_at_marker_ = 0;
  std::int32_t pass_at_marker_ = -1;
  std::uint64_t batch_site_ = 0;
  bool knows_optimizer_ = false;
  bool has_stepped_ = false;
};

}  // namespace optap::preload
