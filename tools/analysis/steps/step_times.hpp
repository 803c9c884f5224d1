#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tools/processor/process_run.hpp"

namespace optap::tools {

struct StepTime {
  std::uint64_t number = 0;
  trace::Time length{};
  trace::Time begin{};

  [[nodiscard]] trace::Time end() const { return begin + length; }
};

/// Holds the finished steps of the main process.
struct StepTimes {
  collector::StepSource source = collector::StepSource::none;
  std::vector<StepTime> steps;
  trace::Time median{};
  StepTime fastest;
  StepTime slowest;
  std::vector<std::string> advice;  ///< If there are no steps, it says how to get some.
};

StepTimes step_times(const collector::RunStats& run, StepRange range = {});

}  // namespace optap::tools
