/// The notes in which a process says what torch.distributed knows of it.
#pragma once

#include <cstdint>
#include <string>
#include <tuple>

namespace optap::wire {

/// It has made the default process group. Replaces any before it.
struct RankJoined {
  static constexpr bool kLasting = true;
  std::uint64_t rank = 0;
  std::uint64_t world_size = 0;
  std::string backend;
  std::string port;  ///< MASTER_PORT, as it was then.

  static auto members(auto& note) {
    return std::tie(note.rank, note.world_size, note.backend, note.port);
  }
};

/// Replaces any of the same name.
struct GroupJoined {
  static constexpr bool kLasting = true;
  std::string name;
  std::string description;
  std::string backend_config;
  std::string ranks;  ///< As in "0-3,8".

  static auto members(auto& note) {
    return std::tie(note.name, note.description, note.backend_config, note.ranks);
  }
};

/// It has destroyed its process groups, or its Python is finishing.
struct RankLeft {
  static constexpr bool kLasting = false;

  static auto members(auto& /*note*/) { return std::tie(); }
};

}  // namespace optap::wire
