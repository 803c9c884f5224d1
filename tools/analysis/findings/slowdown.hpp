#pragma once

#include "tools/analysis/findings/step_change.hpp"

namespace optap::tools::findings {

/// Returns by how much a cost has grown in the mean step since the change, outliers aside.
inline trace::Time growth_of(const Evidence& evidence, const StepCosts& costs, std::size_t change) {
  std::array<StepCosts, 2> sides;
  for (std::size_t step = 0; step < costs.size(); ++step) {
    const trace::Time excess = evidence.length_of(step) - evidence.pattern.usual(step);
    if (!evidence.steps.is_warm_up(step) && evidence.pattern.class_of(step) == 0 &&
        !evidence.pattern.is_outlier(step, excess))
      sides[step < change ? 0 : 1].push_back(costs[step]);
  }
  return mean_of(sides[1]) - mean_of(sides[0]);
}

/// Blames the shapes or an op for a slowdown. Returns nothing if it may be the machine's noise.
inline std::optional<Finding> slowdown_in_ops(const Evidence& evidence, std::size_t change) {
  const StepPattern::Pace& pace = evidence.pattern.main();
  const trace::Time growth = pace.after - pace.before;
  const trace::Time blamed =
      std::max(trace::Time{}, growth_of(evidence, evidence.blamed, change)) +
      std::max(trace::Time{}, growth_of(evidence, evidence.gpu_backlog(), change));
  const auto growth_in = [&](std::size_t step) {
    const StepPattern::Pace& own = evidence.pattern.paces()[evidence.pattern.class_of(step)];
    return step < change ? trace::Time{} : own.after - own.before - blamed;
  };
  Finding finding{.cost = step_cost(evidence, for_each_step(evidence.steps.size(), growth_in))};
  finding.cost.stalls.clear();
  if (blamed > growth * 3 / 4 || !is_significant_rare_cost(evidence, finding.cost.total))
    return std::nullopt;
  const std::vector<OpDifferences::Difference> differences = evidence.differences.of_change(
      has_more_gpu_work(evidence, pace.typical_before, pace.typical));
  finding.message = differences_text(differences);

  if (const std::optional<OutlineGrowth> shapes =
          larger_shapes(evidence, pace.typical_before, pace.typical);
      shapes && shapes->origin) {
    finding.cause = "shapes";
    finding.message.insert(0, fmt::format(" The tensors have grown: {}.", shapes->shapes));
    finding.line = SourceLocation::of(evidence.sources, shapes->origin->stack);
    finding.advice =
        "If the job is not meant to do more, look for a buffer that grows, or for inputs that are "
        "sorted by size.";
    return finding;
  }
  const OpDifferences::Difference top =
      differences.empty() ? OpDifferences::Difference{} : differences[0];
  // A machine that slows down stretches all ops alike.
  const bool stands_out = top.extra > std::max(growth / 4, top.usual) &&
                          ratio(top.extra, top.usual + trace::Time(1)) >
                              2 * ratio(growth - top.extra, pace.before - top.usual);
  if (const auto line = line_of_new_ops(evidence, pace.typical_before, pace.typical)) {
    finding.cause = "op";
    finding.line = line;
    finding.advice =
        "The steps run ops that they did not before. Look for a list, a hook or a graph that "
        "grows, or for work that was switched on.";
    return finding;
  }
  if (!top.op.empty() && stands_out) {
    finding.cause = "op";
    finding.line = top.line;
    finding.advice =
        "Look at what that op is given. On a CPU, denormal numbers are slow, and "
        "torch.set_flush_denormal(True) avoids them.";
    return finding;
  }
  if (growth < std::max<trace::Time>(pace.before, std::chrono::milliseconds(1)))
    return std::nullopt;
  finding.message += " No shape, op or known cause stands out.";
  finding.advice = "Look at the machine's clock speed and memory, and at what else runs on it.";
  return finding;
}

inline std::string slowdown_text(std::uint64_t first_step, std::string_view noun,
                                 trace::Time before, trace::Time after, bool keeps_slowing) {
  return fmt::format("From step {} on, the median {} takes {} instead of {}{}.", first_step, noun,
                     text::duration(after), text::duration(before),
                     keeps_slowing ? ", and the steps keep getting slower" : "");
}

/// Adds a finding if the steps have become lastingly slower. If one of the others has grown by most
/// of that, the slowdown takes its place, with its cost, its line and its advice.
inline void add_slowdown(const Evidence& evidence, std::vector<Finding>& all) {
  const StepPattern& pattern = evidence.pattern;
  if (!pattern.change) return;
  const std::size_t change = *pattern.change;
  const trace::Time half = (pattern.main().after - pattern.main().before) / 2;
  const auto grown = [&](const Finding& one) {
    return growth_of(evidence, one.cost.by_step, change);
  };
  auto cause = std::ranges::max_element(all, {}, grown);
  if (cause != all.end() && grown(*cause) >= half) {
    cause->cause = cause->kind;
    cause->message.insert(0, " ");
    cause->cost.stalls.clear();
  } else {
    // A machine with a little other work slows a job for a while, and that is no finding.
    if (growth_of(evidence, evidence.sampled.costs_of(CausePart::cpu_wait), change) >= half) return;
    std::optional<Finding> finding = slowdown_in_ops(evidence, change);
    if (!finding) return;
    cause = all.insert(all.end(), std::move(*finding));
  }
  cause->kind = "slowdown";
  cause->title = title_of(cause->kind);
  cause->first_step = evidence.times.steps[change].number;
  cause->explanation = cause->message;
  cause->message.insert(
      0, slowdown_text(*cause->first_step, pattern.noun_of(change), pattern.main().before,
                       pattern.main().after, pattern.keeps_slowing));
}

}  // namespace optap::tools::findings
