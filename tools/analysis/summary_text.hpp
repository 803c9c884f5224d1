#pragma once

#include <string>
#include <vector>

#include "collector/assemble/survey.hpp"
#include "tools/analysis/analysis.hpp"
#include "tools/analysis/job_summary.hpp"

namespace optap::tools {

/// The page that `optap summary` prints, safe for a terminal.
std::string summary_text(const collector::RunSurvey& run, const Analysis& analysis,
                         const JobSummary& job);

/// The few lines of it that `optap run` ends with.
std::vector<std::string> summary_lines(const collector::RunSurvey& run);

}  // namespace optap::tools
