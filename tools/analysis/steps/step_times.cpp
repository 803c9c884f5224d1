#include "tools/analysis/steps/step_times.hpp"

#include <fmt/format.h>

#include <set>

#include "formats/base/escape.hpp"
#include "formats/base/units.hpp"

namespace optap::tools {
namespace {

std::vector<std::string> advice_for_steps(const collector::RunStats& run) {
  const collector::ProcessStats* const main = run.main_process();
  if (main != nullptr && main->steps.has_interleaved_markers) {
    return {"Coroutines share the marker's thread, so their ops cannot be told apart.",
            "The table of ranges has its times. Without a marker, a step is a call of the model."};
  }
  std::vector<std::string> advice{
      "Use --step-marker to name the op, range, module or function of a step."};
  std::set<std::string_view> markers;
  for (const auto& [number, window] : run.journal.windows) {
    if (run.windows.contains(number)) markers.insert(window.step_marker);
  }
  if (markers.size() > 1) {
    advice.emplace_back("Or read one --window, since the windows have different markers.");
  } else if (run.has_windows()) {
    advice.emplace_back("If a step is longer than the window, record one with --steps N.");
  }
  if (main != nullptr && main->steps.suggestion) {
    const collector::LoopMarker& marker = *main->steps.suggestion;
    advice.push_back(fmt::format("Found a loop of {}. To use them as steps, add: --step-marker {}",
                                 text::counted(marker.calls, "iteration"),
                                 text::shell_command(std::vector{marker.name})));
  }
  return advice;
}

}  // namespace

StepTimes step_times(const collector::RunStats& run, StepRange range) {
  const collector::ProcessStats* const main = run.main_process();
  if (main == nullptr || main->steps.list.empty()) return {.advice = advice_for_steps(run)};
  StepTimes times{.source = main->steps.source, .are_calls = main->steps.are_calls};
  std::vector<trace::Time> lengths;
  for (const collector::Step& step : main->steps.list) {
    if (!range.holds(step.number)) continue;
    const trace::Time begin = main->clock.time(step.begin);
    lengths.push_back(main->clock.time(step.end) - begin);
    times.steps.push_back({step.number, lengths.back(), begin, step.form,
                           times.are_calls ? main->threads.at(step.thread).tid : 0});
  }
  if (lengths.empty()) {
    times.advice = {"--steps chose only what follows the last whole step."};
    return times;
  }
  const auto [fastest, slowest] = std::ranges::minmax(times.steps, {}, &StepTime::length);
  times.fastest = fastest;
  times.slowest = slowest;

  const auto middle = lengths.begin() + static_cast<std::ptrdiff_t>(lengths.size() / 2);
  std::ranges::nth_element(lengths, middle);
  times.median = *middle;
  if (lengths.size() % 2 == 0)
    times.median = (*middle + *std::max_element(lengths.begin(), middle)) / 2;
  return times;
}

StepIndex::StepIndex(const StepTimes& times)
    : has_steps_(!times.steps.empty()),
      has_warm_up_(times.steps.size() > 1 && times.steps[0].number == 0) {
  Spans all;
  all.reserve(times.steps.size());
  for (const StepTime& step : times.steps) all.push_back({step.begin, step.end(), all.size()});
  if (!has_steps_) all.push_back({trace::Time::min(), trace::Time::max()});
  std::ranges::stable_sort(all, {}, &Span::begin);
  const auto overlap = [](const Span& one, const Span& next) { return one.end > next.begin; };
  if (times.are_calls && std::ranges::adjacent_find(all, overlap) != all.end()) {
    for (const Span& span : all) {
      const auto [entry, is_new] =
          by_thread_.try_emplace(times.steps[span.step].tid, spans_.size());
      if (is_new) spans_.emplace_back();
      spans_[entry->second].push_back(span);
    }
  }
  ends_.resize(all.size());
  spans_[0] = std::move(all);
  for (Spans& spans : spans_) {
    for (std::size_t index = 0; index < spans.size(); ++index) {
      Span& span = spans[index];
      if (index + 1 < spans.size()) span.end = std::min(span.end, spans[index + 1].begin);
      ends_[span.step] = span.end;
    }
  }
}

void StepIndex::switch_to(std::int32_t tid) const {
  const auto found = by_thread_.find(tid_ = tid);
  followed_ = found != by_thread_.end() ? found->second : 0;
  latest_ = {};
}

bool StepIndex::move_to(trace::Time time) const {
  const Spans& spans = spans_[followed_];
  const auto found = std::ranges::upper_bound(spans, time, {}, &Span::end);
  if (found == spans.end() || time < found->begin) return false;
  latest_ = *found;
  return true;
}

}  // namespace optap::tools
