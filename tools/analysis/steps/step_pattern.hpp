#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tools/analysis/steps/step_times.hpp"

namespace optap::tools {

/// Returns "step", or among steps of several classes words such as "decode step of that size".
std::string step_noun(trace::StepClass step_class, bool has_other_classes);

/// Says which steps are slow, by their lengths alone. So it is known before the events come, and
/// they need to be compared only in a run that has such steps. Steps are given by index, and each
/// is compared with those of its own `trace::StepClass`.
class StepPattern {
 public:
  /// Describes the steps of one class. Without a change, both medians and both steps are equal.
  struct Pace {
    trace::StepClass step_class;
    trace::Time before{};
    trace::Time after{};
    std::size_t typical_before = 0;
    std::size_t typical = 0;
  };

  StepPattern(const StepTimes& times, const StepIndex& steps);

  /// The class with the most time comes first, and shows any change.
  [[nodiscard]] const std::vector<Pace>& paces() const { return paces_; }
  [[nodiscard]] const Pace& main() const { return paces_[0]; }
  /// Returns an index into `paces`.
  [[nodiscard]] std::size_t class_of(std::size_t step) const {
    return classes_.empty() ? 0 : classes_[step];
  }
  [[nodiscard]] bool is_after_change(std::size_t step) const { return change && step >= *change; }

  /// Returns the length that a step should have had.
  [[nodiscard]] trace::Time usual(std::size_t step) const {
    const Pace& pace = paces_[class_of(step)];
    return is_after_change(step) ? pace.after : pace.before;
  }
  /// Returns a step of that length.
  [[nodiscard]] std::size_t typical_like(std::size_t step) const {
    const Pace& pace = paces_[class_of(step)];
    return is_after_change(step) ? pace.typical : pace.typical_before;
  }
  /// Returns whether so much more than the usual time makes an outlier of a step.
  [[nodiscard]] bool is_outlier(std::size_t step, trace::Time excess) const;
  [[nodiscard]] std::string noun_of(std::size_t step) const {
    return step_noun(paces_[class_of(step)].step_class, paces_.size() > 1);
  }

  std::optional<std::size_t> change;  ///< From this step on, steps are lastingly slower.
  bool keeps_slowing = false;
  std::vector<std::size_t> outliers;  ///< The slowest comes first.

 private:
  using Steps = std::span<const std::size_t>;

  void look_for_change(const StepTimes& times, Steps members);
  void add_pace(const StepTimes& times, Steps members);

  std::vector<Pace> paces_;
  std::vector<std::uint32_t> classes_;  ///< It is empty if there is only one.
};

}  // namespace optap::tools
