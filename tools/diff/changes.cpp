#include "tools/diff/changes.hpp"

#include <algorithm>
#include <boost/math/distributions/students_t.hpp>
#include <cmath>
#include <numeric>
#include <set>

namespace optap::tools {
namespace {

/// The chance that noise alone makes the step, or any row of a table, stand out.
constexpr double kFalseAlarms = 0.01;
/// Two runs of one job differ by more than their steps let on.
constexpr double kTrifleOfItself = 0.01;
constexpr double kTrifleOfTable = 0.001;

/// The mean without the lowest and the highest fifth, so that a few odd steps do not move it.
struct TrimmedMean {
  explicit TrimmedMean(std::vector<double> values) {
    std::ranges::sort(values);
    const std::size_t cut = values.size() / 5;
    const std::span<const double> middle =
        std::span(values).subspan(cut, values.size() - (2 * cut));
    const auto kept = static_cast<double>(middle.size());
    mean = std::reduce(middle.begin(), middle.end()) / kept;
    freedom = kept - 1;
    if (freedom == 0) return;

    for (double& value : values) value = std::clamp(value, middle.front(), middle.back());
    const double centre =
        std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
    for (const double value : values) variance += (value - centre) * (value - centre);
    variance /= kept * freedom;
  }

  double mean = 0;
  double variance = 0;  ///< Of that mean.
  double freedom = 0;
};

// Yuen's test, which is Welch's for trimmed means.
TimeChange compare_steps(const std::vector<double>& before, const std::vector<double>& after,
                         double false_alarms) {
  const TrimmedMean one(before);
  const TrimmedMean other(after);
  TimeChange change{one.mean, other.mean};
  if (one.freedom == 0 || other.freedom == 0) return change;
  const double variance = one.variance + other.variance;
  change.noise = 0;
  if (variance == 0) return change;
  const boost::math::students_t chance(variance * variance /
                                       ((one.variance * one.variance / one.freedom) +
                                        (other.variance * other.variance / other.freedom)));
  change.noise = std::sqrt(variance) * quantile(complement(chance, false_alarms / 2));
  return change;
}

std::vector<RowChange> changed_rows(const StepProfile& before, const StepProfile& after,
                                    std::size_t table) {
  std::set<std::string> names;
  for (const StepProfile* profile : {&before, &after}) {
    for (const auto& [name, series] : profile->tables[table]) names.insert(name);
  }
  std::vector<RowChange> rows;
  double total = 0;
  for (const std::string& name : names) {
    const auto series_in = [&](const StepProfile& profile) {
      const auto found = profile.tables[table].find(name);
      return found != profile.tables[table].end()
                 ? found->second
                 : StepSeries{std::vector<double>(profile.lengths.size())};
    };
    const auto calls_of = [](const StepSeries& series) {
      return static_cast<double>(series.calls) / static_cast<double>(series.times.size());
    };
    const StepSeries one = series_in(before);
    const StepSeries other = series_in(after);
    const TimeChange time =
        compare_steps(one.times, other.times, kFalseAlarms / static_cast<double>(names.size()));
    total += time.before;
    if (time.stands_out()) rows.push_back({name, time, calls_of(one), calls_of(other)});
  }
  const auto size_of = [](const RowChange& row) { return std::abs(row.time.difference()); };
  std::erase_if(rows, [&](const RowChange& row) { return size_of(row) < total * kTrifleOfTable; });
  std::ranges::stable_sort(rows, std::greater(), size_of);
  return rows;
}

}  // namespace

std::optional<double> TimeChange::percent() const {
  if (before <= 0) return std::nullopt;
  return 100 * difference() / before;
}

bool TimeChange::stands_out() const {
  return std::abs(difference()) > std::max(noise.value_or(0), before * kTrifleOfItself);
}

bool Changes::compares(std::size_t table) const {
  const auto which = static_cast<DiffTable>(table);
  return compares_modules || (which != DiffTable::modules && which != DiffTable::gpu_modules);
}

Changes find_changes(const StepProfile& before, const StepProfile& after) {
  Changes changes{compare_steps(before.lengths, after.lengths, kFalseAlarms),
                  before.module_names == after.module_names};
  for (std::size_t table = 0; table < kDiffTables; ++table) {
    if (changes.compares(table)) changes.tables[table] = changed_rows(before, after, table);
  }
  return changes;
}

}  // namespace optap::tools
