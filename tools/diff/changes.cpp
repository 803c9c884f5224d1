#include "tools/diff/changes.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <set>

namespace optap::tools {
namespace {

constexpr double kLeastShareOfTable = 0.001;
/// Samples resolve no less of a step.
constexpr double kLeastSampledShare = 0.02;
constexpr std::uint32_t kTailPercentile = 95;
/// A row is named as rare if that explains so much of the change in the mean step.
constexpr double kLeastRareShare = 0.1;

double size_of(const RowChange& row) {
  return std::abs(row.time.difference());
}

StepChanges compare_steps(const StepProfile& before, const StepProfile& after,
                          double false_alarms) {
  const std::vector<double> one = before.periods();
  const std::vector<double> other = after.periods();
  const auto slowest_of = [](const StepProfile& profile, const std::vector<double>& periods) {
    if (const auto& whole = profile.whole_run)
      return std::pair(whole->slowest.number, static_cast<double>(whole->slowest.length.count()));
    const auto step = static_cast<std::size_t>(std::ranges::max_element(periods) - periods.begin());
    return std::pair(profile.numbers.empty() ? 0 : profile.numbers[step], periods[step]);
  };
  const auto [step_before, longest_before] = slowest_of(before, one);
  const auto [step_after, longest_after] = slowest_of(after, other);
  const auto tail_of = [](const StepProfile& profile, const std::vector<double>& periods) {
    return percentile(profile.whole_run ? profile.lengths : periods, kTailPercentile);
  };
  const auto is_thinned = [](const StepProfile& profile) {
    return profile.whole_run && profile.whole_run->is_thinned;
  };
  return {.typical = compare_typical(before.lengths, after.lengths, false_alarms),
          .mean = compare_means(one, other, before.numbers == after.numbers, false_alarms),
          .tail = {tail_of(before, one), tail_of(after, other)},
          .slowest = {longest_before, longest_after},
          .slowest_before = step_before,
          .slowest_after = step_after,
          .is_thinned = is_thinned(before) || is_thinned(after)};
}

std::vector<RowChange> changed_parts(const std::vector<PartSeries>& before,
                                     const std::vector<PartSeries>& after, bool same_steps,
                                     double least_noise) {
  std::vector<RowChange> rows;
  for (const PartSeries& part : before) {
    const auto other = std::ranges::find(after, part.name, &PartSeries::name);
    if (other == after.end()) continue;
    TimeChange time = compare_means(part.times, other->times, same_steps,
                                    kFalseAlarms / static_cast<double>(before.size()));
    if (time.noise && time.before + time.after > 0) time.noise = std::max(*time.noise, least_noise);
    rows.push_back({std::string(part.name), time});
  }
  return rows;
}

/// Adds the rows of one table to `changes`, which must have the step's.
void add_rows(const StepProfile& before, const StepProfile& after, std::size_t table,
              Changes& changes) {
  std::set<std::string> names;
  for (const StepProfile* profile : {&before, &after}) {
    for (const auto& [name, series] : profile->tables[table]) names.insert(name);
  }
  const TimeChange& step = changes.step.mean;
  const auto which = static_cast<DiffTable>(table);
  const bool may_be_rare = step.stands_out() && !before.whole_run && !after.whole_run &&
                           which != DiffTable::modules && which != DiffTable::gpu_modules;
  std::vector<RowChange>& rows = changes.tables[table];
  double total = 0;
  for (const std::string& name : names) {
    const auto series_in = [&](const StepProfile& profile) {
      const auto found = profile.tables[table].find(name);
      return found != profile.tables[table].end()
                 ? found->second
                 : StepSeries{std::vector<double>(profile.sampled_steps())};
    };
    const StepSeries one = series_in(before);
    const StepSeries other = series_in(after);
    const double calls_before = before.per_step(static_cast<double>(one.calls));
    const double calls_after = after.per_step(static_cast<double>(other.calls));
    const TimeChange time =
        compare_typical(one.times, other.times, kFalseAlarms / static_cast<double>(names.size()));
    total += time.before;
    if (time.stands_out()) rows.push_back({name, time, calls_before, calls_after});

    const TimeChange mean{before.per_step(one.total), after.per_step(other.total), step.noise};
    const double beyond = std::abs(mean.difference()) - (2 * std::abs(time.difference()));
    if (may_be_rare && mean.stands_out() && beyond > std::abs(step.difference()) * kLeastRareShare)
      changes.rare.push_back({name, mean, calls_before, calls_after});
  }
  const double least =
      which == DiffTable::functions ? step.before * kLeastSampledShare : total * kLeastShareOfTable;
  std::erase_if(rows, [&](const RowChange& row) { return size_of(row) < least; });
  std::ranges::stable_sort(rows, std::greater(), size_of);
}

}  // namespace

bool Changes::exceed(double limit) const {
  // One step shows no noise, so its kind proves nothing.
  return step.exceed(limit) || std::ranges::any_of(kinds, [&](const KindChange& one) {
           return one.typical.noise && (one.typical.exceeds(limit) || one.mean.exceeds(limit));
         });
}

bool Changes::compares(std::size_t table) const {
  const auto which = static_cast<DiffTable>(table);
  if (!has_ops) return false;
  if (which == DiffTable::functions) return !causes.empty();
  return compares_modules || (which != DiffTable::modules && which != DiffTable::gpu_modules);
}

Changes find_changes(const StepProfile& before, const StepProfile& after, std::size_t ranks) {
  Changes changes{.step = compare_steps(before, after, kFalseAlarms / static_cast<double>(ranks)),
                  .has_ops = before.table_steps > 0 && after.table_steps > 0,
                  .compares_modules = before.module_names == after.module_names};
  const bool same_steps = before.numbers == after.numbers;
  const double step = changes.step.mean.before;
  const double least = step * kLeastShareOfTable;
  changes.host_parts = changed_parts(before.host_parts, after.host_parts, same_steps, least);
  changes.gpu_parts =
      changed_parts(before.gpu_parts, after.gpu_parts, same_steps && !before.whole_run, least);
  changes.causes =
      changed_parts(before.causes, after.causes, same_steps, step * kLeastSampledShare);
  for (std::size_t table = 0; table < kDiffTables; ++table) {
    if (changes.compares(table)) add_rows(before, after, table, changes);
  }
  std::ranges::stable_sort(changes.rare, std::greater(), size_of);
  return changes;
}

}  // namespace optap::tools
