#pragma once

#include <fmt/ranges.h>

#include "tools/analysis/findings/rules.hpp"
#include "tools/terminal/text_page.hpp"

namespace optap::tools::findings {

inline std::string extra_time_text(const Outliers::Difference& difference) {
  const std::string extra = text::duration(difference.extra);
  if (difference.op.empty()) return extra + " more outside ops";
  const std::string calls = amount_text(difference.calls);
  const std::string usual = amount_text(difference.usual_calls);
  return fmt::format("{} more in {}{}", extra, shortened(difference.op, 60),
                     calls == usual ? "" : fmt::format(" (calls: {}, usually {})", calls, usual));
}

/// Finds steps that take far longer than the median, and says what they spend that time on.
inline std::optional<Finding> outlier_steps(const Evidence& evidence) {
  constexpr std::size_t kMostNamedSteps = 5;
  const Outliers& outliers = evidence.outliers;
  if (!is_significant_rare_cost(evidence, outliers.excess())) return std::nullopt;
  Finding finding{.total = outliers.excess()};
  std::vector<std::string> names;
  for (const std::size_t index : outliers.slow()) {
    const StepTime& step = evidence.times.steps[index];
    finding.steps.push_back(step.number);
    if (names.size() < kMostNamedSteps)
      names.push_back(fmt::format("#{} took {}", step.number, text::duration(step.length)));
  }
  if (finding.steps.size() > names.size())
    names.push_back(fmt::format("and {} more are slow", finding.steps.size() - names.size()));
  finding.message = fmt::format("The median step takes {}, but {}.",
                                text::duration(evidence.times.median), fmt::join(names, ", "));
  finding.advice =
      fmt::format("See the slowest in optap report, or convert it with --to perfetto --steps {}.",
                  finding.steps.front());

  const std::vector<Outliers::Difference> differences = outliers.differences(evidence.host);
  if (differences.empty()) return finding;
  std::vector<std::string> parts;
  std::ranges::transform(differences, std::back_inserter(parts), extra_time_text);
  finding.message += fmt::format(" Such a step spends {}.", fmt::join(parts, "; "));
  finding.line = differences[0].line;
  // If the time is in many short pauses, the longest says nothing.
  const Pause pause = outliers.longest_pause(evidence.host.stepping_tid());
  if (finding.line || 2 * pause.time < differences[0].extra) return finding;
  if (const std::optional<std::string> lines = lines_around(evidence, pause)) {
    finding.message += fmt::format(" The longest pause, of {}, lies between an op at {}.",
                                   text::duration(pause.time), *lines);
  }
  finding.advice += " Run with --python-calls to see what fills a pause.";
  return finding;
}

}  // namespace optap::tools::findings
