#pragma once

#include <string>
#include <vector>

#include "tools/summary/summary.hpp"

namespace optap::tools {

/// Returns the page that `optap summary` prints, which is safe for a terminal.
std::string summary_text(const Summary& summary);

/// Returns the few lines that `optap run` ends with.
std::vector<std::string> summary_lines(const collector::RunStats& run);

}  // namespace optap::tools
