#pragma once

#include <fmt/ranges.h>

#include "tools/analysis/findings/step_change.hpp"

namespace optap::tools::findings {

/// A virtual machine's neighbours stretch its ops for a moment, while its kernel sees the thread
/// run. Returns whether a step is slow only briefly, and only inside the same ops as the usual one
/// has.
inline bool is_machine_noise(const Evidence& evidence, std::size_t step, trace::Time excess) {
  constexpr std::chrono::milliseconds kLongestNoise{100};
  const std::size_t usual = evidence.pattern.typical_like(step);
  const std::vector<Work>& work = evidence.work.by_step();
  const trace::Time in_ops =
      evidence.host.totals_of(step).in_ops - evidence.host.totals_of(usual).in_ops;
  return excess < kLongestNoise && !evidence.gpu && !evidence.sampled.steps().empty() &&
         work[step].ops == work[usual].ops && work[step].flops == work[usual].flops &&
         in_ops > excess / 2 && !larger_shapes(evidence, usual, step);
}

/// Returns the excess of each outlier that no finding and no known cause explains. A cause may be
/// too small for a finding of its own, as on a machine with a little other work.
inline StepCost unexplained_excess(const Evidence& evidence) {
  const StepPattern& pattern = evidence.pattern;
  StepCosts known = evidence.gpu_backlog();
  std::ranges::transform(known, evidence.blamed, known.begin(), std::plus());
  for (std::size_t step = 0; step < evidence.sampled.steps().size(); ++step) {
    const SampledSteps::Step& sampled = evidence.sampled.steps()[step];
    known[step] += sampled.no_fault + sum_of(sampled.causes) -
                   sampled.causes.of(CausePart::python) - sampled.causes.of(CausePart::blocked);
  }
  const std::size_t change = pattern.change.value_or(known.size());
  const trace::Time known_before = median_of(std::span(known).first(change));
  const trace::Time known_after = median_of(std::span(known).subspan(change));
  const StepCosts evaluation = evidence.work.evaluation();

  StepCost cost{StepCosts(known.size())};
  for (const std::size_t step : pattern.outliers) {
    if (!evaluation.empty() && evaluation[step] > trace::Time{}) continue;
    const trace::Time excess = evidence.length_of(step) - pattern.usual(step);
    const trace::Time explained = known[step] - (step < change ? known_before : known_after);
    const trace::Time rest = excess - std::max(trace::Time{}, explained);
    if (!pattern.is_outlier(step, rest) || rest < excess / 3) continue;
    if (is_machine_noise(evidence, step, excess)) continue;
    cost.total += cost.by_step[step] = rest;
    cost.stalls.push_back(step);
  }
  return cost;
}

inline std::string outliers_text(const Evidence& evidence, std::span<const std::size_t> steps) {
  constexpr std::size_t kMostNamedSteps = 5;
  std::vector<std::string> names;
  for (const std::size_t index : steps.first(std::min(steps.size(), kMostNamedSteps))) {
    const StepTime& step = evidence.times.steps[index];
    names.push_back(fmt::format("#{} took {}", step.number, text::duration(step.length)));
    if (evidence.pattern.class_of(index) != evidence.pattern.class_of(steps[0]))
      names.back() += fmt::format(" (its like {})", text::duration(evidence.pattern.usual(index)));
  }
  if (steps.size() > names.size())
    names.push_back(fmt::format("and {} more are slow", steps.size() - names.size()));
  return fmt::format("The median {} takes {}, but {}.", evidence.pattern.noun_of(steps[0]),
                     text::duration(evidence.pattern.usual(steps[0])), fmt::join(names, ", "));
}

/// Finds steps that take far longer than the median for no known cause, and says what they spend
/// that time on.
inline std::optional<Finding> outlier_steps(const Evidence& evidence) {
  const StepPattern& pattern = evidence.pattern;
  if (pattern.outliers.empty()) return std::nullopt;
  Finding finding{.cost = unexplained_excess(evidence)};
  if (!is_significant_rare_cost(evidence, finding.cost.total)) return std::nullopt;
  const std::span<const std::size_t> steps = finding.cost.stalls;
  const std::size_t usual = pattern.typical_like(steps[0]);
  const std::vector<OpDifferences::Difference> differences =
      evidence.differences.of_outliers(steps, has_more_gpu_work(evidence, usual, steps[0]));
  finding.message = outliers_text(evidence, steps) +
                    " No pause or wait that optap knows explains that." +
                    differences_text(differences);
  finding.advice =
      fmt::format("See the slowest in optap report, or convert it with --to perfetto --steps {}.",
                  evidence.times.steps[steps[0]].number);
  if (const std::optional<OutlineGrowth> growth = larger_shapes(evidence, usual, steps[0]);
      growth && growth->origin) {
    finding.message += fmt::format(" Its tensors are larger: {}.", growth->shapes);
    finding.cause_line = SourceLocation::of(evidence.sources, growth->origin->stack);
    finding.advice = "Cut or split the largest inputs, or batch by size.";
  }
  if (differences.empty()) return finding;
  finding.line = line_of_new_ops(evidence, usual, steps[0]);
  if (!finding.line) finding.line = differences[0].line;
  // If the time is in many short pauses, the longest says nothing.
  const Pause pause = evidence.differences.longest_pause(steps);
  if (finding.line || pause.time < differences[0].extra / 2) return finding;
  if (const std::optional<std::string> lines = lines_around(evidence, pause)) {
    finding.message += fmt::format(" The longest pause, of {}, lies between an op at {}.",
                                   text::duration(pause.time), *lines);
  }
  if (evidence.sampled.steps().empty())
    finding.advice += " The trace has no samples, which would show what fills a pause.";
  return finding;
}

}  // namespace optap::tools::findings
