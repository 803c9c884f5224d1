#pragma once

#include <string>

#include "collector/assemble/survey.hpp"
#include "tools/analysis/analysis.hpp"
#include "tools/analysis/job_summary.hpp"

namespace optap::tools {

/// Scripts rely on these fields: add to them, and never rename or remove one.
std::string summary_json(const collector::RunSurvey& run, const Analysis& analysis,
                         const JobSummary& job);

}  // namespace optap::tools
