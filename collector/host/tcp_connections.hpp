/// The ranks of a job hold the two ends of TCP connections, to their store and to each other. That
/// tells them from another job which has the same size and port.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace optap::collector {

/// Returns a hash for each of up to `most` open TCP connections of the process. The other end's
/// hash differs in the lowest bit.
std::vector<std::uint64_t> connections_of(pid_t pid, std::size_t most);

}  // namespace optap::collector
