#include "tools/analysis/totals/step_work.hpp"

#include <algorithm>
#include <utility>

namespace optap::tools {

void StepWork::add_product(const trace::Op& op, const OpClass& op_class, std::size_t step,
                           const OpWork& work) {
  add_flops(step, work);
  if (std::exchange(step_, step) != step) inference_end_.reset();
  Passes& passes = passes_[step];
  if (op.sequence >= 0 || op_class.in_backward) {
    ++passes.training;
    inference_end_.reset();
  } else if (op.cause.stack && op.cause.stack->module_frame != nullptr && !op_class.in_loader) {
    ++passes.inference;
    passes.inference_time += std::max(trace::Time{}, op.end - inference_end_.value_or(op.begin));
    inference_end_ = op.end;
  }
}

StepCosts StepWork::evaluation() const {
  const auto usual = [&](auto member) {
    return median_of(
        for_each_step(passes_.size(), [&](std::size_t step) { return passes_[step].*member; }));
  };
  const double training = usual(&Passes::training);
  const double inference = usual(&Passes::inference);
  const trace::Time inference_time = usual(&Passes::inference_time);
  if (training == 0) return {};
  const StepCosts times = for_each_step(passes_.size(), [&](std::size_t step) {
    const Passes& passes = passes_[step];
    // A step with more batches has more of both.
    const bool evaluates =
        passes.inference > 1.5 * inference * std::max(1.0, passes.training / training);
    return evaluates ? std::max(trace::Time{}, passes.inference_time - inference_time)
                     : trace::Time{};
  });
  return sum_of(times) > trace::Time{} ? times : StepCosts{};
}

}  // namespace optap::tools
