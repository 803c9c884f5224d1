/// Finds the processes of a job that run torch and can never call: they lack optap's library, or
/// were started under a seccomp filter that forbids it.
#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

namespace optap::collector {

/// A sentence on each such descendant of `root`. It saves looking for the library in those of
/// which `is_traced` holds.
std::vector<std::string> find_untraced_descendants(pid_t root,
                                                   const std::function<bool(pid_t)>& is_traced);

}  // namespace optap::collector
