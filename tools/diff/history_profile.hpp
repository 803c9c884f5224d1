#pragma once

#include <algorithm>
#include <cstdint>
#include <random>

#include "tools/analysis/history/step_history.hpp"
#include "tools/diff/profile.hpp"

namespace optap::tools {

/// Makes a profile's steps, parts and causes those of the whole run. Its tables stay those of the
/// steps with ops. A long run is cut in groups of neighbours, each of which gives one step's
/// length, and a gap that makes that up to their mean.
inline void use_history(const StepHistory& history, bool with_warm_up, StepProfile& profile) {
  constexpr std::uint64_t kMostGroups = 1 << 17;
  const std::uint64_t size = 1 + ((history.steps - 1) / kMostGroups);
  const auto as_double = [](trace::Time time) { return static_cast<double>(time.count()); };
  profile.steps = std::max(profile.steps, history.steps);
  profile.whole_run = {.is_paused = history.is_paused, .is_thinned = history.is_thinned()};
  profile.numbers.clear();
  profile.by_class.clear();
  profile.lengths.clear();
  profile.gaps.clear();
  profile.host_parts.clear();
  profile.causes.clear();
  for (const std::string_view name : kHostParts) profile.host_parts.push_back({diff_name_of(name)});
  for (const CausePart cause : trace::kCountedCauses)
    profile.causes.push_back({trace::name_of(cause)});

  capture::HistorySum group;
  // One step of each group stands for the typical one. The seed keeps the answer the same.
  std::mt19937 random(history.steps);
  trace::Time chosen{};
  const auto end_group = [&] {
    const auto count = static_cast<double>(group.count);
    profile.whole_run->compared += group.count;
    profile.numbers.push_back(group.first);
    profile.lengths.push_back(as_double(chosen));
    profile.gaps.push_back((as_double(group.length) / count) - as_double(chosen));
    for (std::size_t part = 0; part < kHostParts.size(); ++part)
      profile.host_parts[part].times.push_back(as_double(group.parts[part]) / count);
    for (std::size_t index = 0; const CausePart cause : trace::kCountedCauses)
      profile.causes[index++].times.push_back(as_double(group.causes.of(cause)) / count);
    group = {};
  };
  for (const capture::HistoryRow& row : history.rows) {
    if (row.first == 0 && !with_warm_up && history.rows.size() > 1) continue;
    if (row.step_class() != profile.only.value_or(row.step_class())) continue;
    if (std::vector<double>& lengths = profile.by_class[row.step_class()];
        lengths.size() < kMostGroups)
      lengths.push_back(as_double(row.mean()));
    capture::add_steps(profile.whole_run->held, row.first, row.end() - 1);
    StepTime& slowest = profile.whole_run->slowest;
    if (row.mean() > slowest.length) slowest = {row.first, row.mean()};
    for (capture::HistoryRow piece = row; piece.first < row.end(); piece.first += piece.count) {
      piece.count =
          static_cast<std::uint32_t>(std::min(row.end() - piece.first, size - group.count));
      piece.length = row.mean() * piece.count;
      group.add(piece);
      if (random() % group.count < piece.count) chosen = row.mean();
      if (group.count == size) end_group();
    }
  }
  if (group.count > 0) end_group();
  if (!history.measured.is_sampled()) profile.causes.clear();
  const collector::StepSpans& held = profile.whole_run->held;
  profile.losses.evicted.reset();
  if (held.size() > 1)
    profile.losses.evicted = fmt::format("its history lacks step {}", held[0].second + 1);
}

}  // namespace optap::tools
