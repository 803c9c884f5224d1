#pragma once

#include <string>
#include <vector>

#include "tools/summary/summary.hpp"

namespace optap::tools {

/// The page that `optap summary` prints, safe for a terminal.
std::string summary_text(const Summary& summary);

/// The few lines of it that `optap run` ends with.
std::vector<std::string> summary_lines(const collector::RunStats& run);

}  // namespace optap::tools
