/// A process of the job can run torch and never connect: it lacks optap's library, or it was
/// started under a seccomp filter that forbids connecting.
#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

namespace optap::collector {

/// Returns a message for each such descendant. `is_traced` saves a search for the library.
std::vector<std::string> find_untraced_descendants(pid_t root,
                                                   const std::function<bool(pid_t)>& is_traced);

}  // namespace optap::collector
