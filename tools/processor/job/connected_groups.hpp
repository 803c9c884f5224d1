#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>

namespace optap::tools {

/// Sorts numbered members, such as processes or runs, into the groups that TCP connections tie
/// together. The hashes of a connection's two ends differ in the lowest bit.
class ConnectedGroups {
 public:
  void add(std::size_t member, std::span<const std::uint64_t> connections) {
    for (const std::uint64_t connection : connections) {
      holders_[connection] = member;
      if (const auto other = holders_.find(connection ^ 1U); other != holders_.end())
        join(member, other->second);
    }
  }

  void join(std::size_t one, std::size_t other) {
    const std::size_t first = group_of(one);
    const std::size_t second = group_of(other);
    if (first != second) lower_[std::max(first, second)] = std::min(first, second);
  }

  /// Returns the lowest member of its group.
  [[nodiscard]] std::size_t group_of(std::size_t member) const {
    for (auto next = lower_.find(member); next != lower_.end(); next = lower_.find(member))
      member = next->second;
    return member;
  }

 private:
  std::map<std::uint64_t, std::size_t> holders_;
  std::map<std::size_t, std::size_t> lower_;  ///< Each maps to a lower member of its group.
};

}  // namespace optap::tools
