#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "tools/analysis/base/series.hpp"
#include "tools/analysis/ops/op_classifier.hpp"
#include "tools/analysis/steps/step_times.hpp"
#include "tools/analysis/totals/op_totals.hpp"

namespace optap::tools {

struct Work {
  std::uint64_t ops = 0;
  double flops = 0;
  double seconds_at_peak = 0;
  trace::Time gpu{};  ///< The work that it launched took this long, whenever that ran.
  // These are the parts of that in products whose FLOPs are known, and in other products.
  trace::Time counted{};
  trace::Time uncounted{};
  trace::Time busy{};         ///< It is `gpu` without what ran at the same time as earlier work.
  std::uint64_t devices = 0;  ///< It has a bit for each GPU that ran products with known FLOPs.
};

/// Counts the work of each step, and recognises evaluation passes.
///
/// A model is evaluated where its matrix products and convolutions run with gradients off. A frozen
/// encoder or a teacher does so in every step, so only what a step has beyond the usual counts.
class StepWork {
 public:
  explicit StepWork(const StepIndex& steps) : work_(steps.size()), passes_(steps.size()) {}

  void add(const trace::Op& op, const OpClass& op_class, std::size_t step, const OpWork& work) {
    ++work_[step].ops;
    if (work.flops > 0) add_product(op, op_class, step, work);
  }

  void add(const trace::GpuActivity& activity, std::size_t step, const OpTotals::Counted& counted) {
    const trace::Time time = activity.end - activity.begin;
    work_[step].gpu += time;
    const trace::Time busy_until = std::exchange(busy_until_, std::max(busy_until_, activity.end));
    work_[step].busy += busy_until_ - std::max(busy_until, activity.begin);
    if (counted.has_flops) {
      work_[step].devices |= std::uint64_t{1} << (activity.device % 64);
      work_[step].counted += time;
    } else if (activity.kernel != nullptr && activity.kernel->multiplies) {
      work_[step].uncounted += time;
    }
    add_flops(step, counted.work);
  }

  [[nodiscard]] const std::vector<Work>& by_step() const { return work_; }
  /// Returns the time of each step's evaluation. It is empty if no step has one.
  [[nodiscard]] StepCosts evaluation() const;

 private:
  struct Passes {
    std::uint32_t training = 0;  ///< This and the next count products.
    std::uint32_t inference = 0;
    trace::Time inference_time{};
  };

  void add_product(const trace::Op& op, const OpClass& op_class, std::size_t step,
                   const OpWork& work);
  void add_flops(std::size_t step, const OpWork& work) {
    work_[step].flops += work.flops;
    work_[step].seconds_at_peak += work.seconds_at_peak;
  }

  std::vector<Work> work_;
  std::vector<Passes> passes_;
  trace::Time busy_until_ = trace::Time::min();
  std::size_t step_ = 0;
  /// It is the end of the latest product of `step_`, if that had gradients off.
  std::optional<trace::Time> inference_end_;
};

}  // namespace optap::tools
