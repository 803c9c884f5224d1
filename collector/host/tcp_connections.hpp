/// The ranks of a job hold the two ends of TCP connections, to their store and to each other. That
/// tells them from another job which has the same size and port.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

namespace optap::collector {

/// A hash for each of up to `most` open TCP connections of the process. That of the other end
/// differs in the lowest bit.
std::vector<std::uint64_t> connections_of(pid_t pid, std::size_t most);

/// Sorts numbered members, such as processes or runs, into the groups that connections tie
/// together.
class ConnectedGroups {
 public:
  void add(std::size_t member, std::span<const std::uint64_t> connections);
  void join(std::size_t one, std::size_t other);

  /// The lowest member of its group.
  [[nodiscard]] std::size_t group_of(std::size_t member) const;

 private:
  std::map<std::uint64_t, std::size_t> holders_;
  std::map<std::size_t, std::size_t> lower_;  ///< Another member of the same group.
};

}  // namespace optap::collector
