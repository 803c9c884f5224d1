/// Finds the processes of a job that run torch without optap's library, and so can never call.
#pragma once

#include <sys/types.h>

#include <functional>
#include <vector>

namespace optap::collector {

/// Among the descendants of `root`. It saves looking into those of which `is_traced` holds.
std::vector<pid_t> strays_under(pid_t root, const std::function<bool(pid_t)>& is_traced);

}  // namespace optap::collector
