#pragma once

#include <optional>

#include "collector/assemble/job.hpp"

namespace optap::collector {

/// Reads the traces of other tools into a temporary capture. Absent if `choice` names none.
std::optional<Job> import_job(const JobChoice& choice);

}  // namespace optap::collector
