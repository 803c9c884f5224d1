#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "collector/scan/run_stats.hpp"

namespace optap::collector {

/// Something that a run lacks, or that a reader of it should know.
struct Diagnostic {
  std::string_view kind;  ///< A fixed word for scripts. docs/command-line.md lists them.
  std::string message;
};

/// The gravest first.
std::vector<Diagnostic> find_problems(const RunStats& run);

}  // namespace optap::collector
