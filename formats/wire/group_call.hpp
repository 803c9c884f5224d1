#pragma once

#include <cstdint>
#include <string>
#include <tuple>

namespace optap::wire {

/// The process group of the `c10d::` op that the thread has just begun.
struct GroupCall {
  static constexpr bool kLasting = false;
  std::string group;
  std::uint64_t size = 0;
  std::uint64_t is_gloo = 0;      ///< 1 if the next two were read, which only Gloo allows.
  std::uint64_t collectives = 0;  ///< How many the group has had before.
  std::uint64_t operations = 0;   ///< The same, with sends and receives.

  static auto members(auto& note) {
    return std::tie(note.group, note.size, note.is_gloo, note.collectives, note.operations);
  }
};

}  // namespace optap::wire
