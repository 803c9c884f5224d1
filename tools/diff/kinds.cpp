#include "tools/diff/kinds.hpp"

#include <algorithm>
#include <numeric>

#include "formats/trace/series.hpp"

namespace optap::tools {
namespace {

double total_length(const std::vector<double>& lengths) {
  return std::accumulate(lengths.begin(), lengths.end(), 0.0);
}

}  // namespace

std::vector<KindChange> compare_kinds(const LengthsByClass& before, const LengthsByClass& after,
                                      double false_alarms) {
  struct Factors {
    std::vector<double> before;
    std::vector<double> after;
    double usual_total = 0;
  };
  std::map<trace::StepKind, Factors> by_kind;
  for (const auto& [step_class, lengths] : before) {
    const auto others = after.find(step_class);
    if (others == after.end() || step_class.kind == trace::StepKind::unknown) continue;
    const double usual = std::max(trace::median_of(lengths), 1.0);
    Factors& factors = by_kind[step_class.kind];
    factors.usual_total += usual * static_cast<double>(lengths.size());
    for (const double length : lengths) factors.before.push_back(length / usual);
    for (const double length : others->second) factors.after.push_back(length / usual);
  }
  std::vector<KindChange> changes;
  false_alarms /= static_cast<double>(std::max<std::size_t>(by_kind.size(), 1));
  for (auto& [kind, factors] : by_kind) {
    const double usual = factors.usual_total / static_cast<double>(factors.before.size());
    for (std::vector<double>* const side : {&factors.before, &factors.after}) {
      for (double& factor : *side) factor *= usual;
    }
    changes.push_back({kind, factors.before.size(), factors.after.size(),
                       compare_typical(factors.before, factors.after, false_alarms),
                       compare_means(factors.before, factors.after, false, false_alarms)});
  }
  return changes;
}

std::optional<trace::StepClass> main_common_class(const LengthsByClass& before,
                                                  const LengthsByClass& after) {
  std::optional<trace::StepClass> main;
  double most = -1;
  for (const auto& [step_class, lengths] : before) {
    if (!after.contains(step_class) || total_length(lengths) <= most) continue;
    main = step_class;
    most = total_length(lengths);
  }
  return main;
}

}  // namespace optap::tools
