#include "tools/analysis/step_times.hpp"

#include <algorithm>

namespace optap::tools {

StepTimes step_times(const collector::RunSurvey& run) {
  const collector::ProcessSurvey* const main = run.main_process();
  if (main == nullptr || main->steps.list.empty()) return {};
  StepTimes times{.source = main->steps.source};
  std::vector<trace::Time> lengths;
  for (const collector::Step& step : main->steps.list) {
    const trace::Time begin = main->clock.time(step.begin);
    lengths.push_back(main->clock.time(step.end) - begin);
    times.steps.push_back({step.number, lengths.back(), begin});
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

}  // namespace optap::tools
