#pragma once

#include <optional>

#include "tools/processor/job/job_loader.hpp"

namespace optap::tools {

/// Reads the traces of other tools into a temporary capture. Absent if `choice` names none.
std::optional<Job> import_job(const JobChoice& choice);

}  // namespace optap::tools
