/// These journal entries say where each process stands in a distributed job.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace optap::capture {

/// Says who gave a rank, from the least to the most trusted.
enum class RankSource : std::uint8_t {
  scheduler,  ///< Slurm or MPI gave it, to a task that may be a launcher in turn.
  variables,  ///< RANK and WORLD_SIZE gave it.
  elastic,    ///< torchrun set those variables.
  torch,
};

struct RankPlace {
  RankSource source = RankSource::scheduler;
  std::uint32_t rank = 0;
  std::uint32_t world_size = 0;
  std::uint32_t restarts = 0;
  /// All ranks of a launch have this name. Another launch may have it too, and it may be empty.
  std::string launch;
  std::uint32_t local_rank = 0;  ///< It counts among the workers of its torchrun.
  bool operator==(const RankPlace&) const = default;
};

/// A name by a port, or none, does not tell one launch from the next.
inline constexpr std::string_view kPortLaunch = "port ";

/// The collector is itself a task of a launcher.
struct CollectorPlaced {
  RankPlace place;
};

/// A process has a traced ancestor, or a rank in its environment.
struct ProcessBorn {
  std::uint32_t process = 0;
  std::optional<std::uint32_t> ancestor;  ///< This is the nearest traced one.
  std::optional<RankPlace> place;
  std::chrono::nanoseconds unix_time{};
};

/// Torch has reported its rank.
struct ProcessRanked {
  std::uint32_t process = 0;
  RankPlace place;
  std::chrono::nanoseconds unix_time{};
};

/// A rank has gone while it had its process groups, by an exception or without finishing Python.
struct RankDied {
  std::uint32_t process = 0;
};

/// Tells the process's job from another of the same size and port.
struct RendezvousSeen {
  std::uint32_t process = 0;
  std::string origin;  ///< It names the ranks' rendezvous address and the scheduler's job.
  /// Each TCP connection has a hash. That of the other end differs in the lowest bit.
  std::vector<std::uint64_t> connections;
};

/// Collects all of these entries for one process.
struct ProcessRankInfo {
  std::optional<std::uint32_t> ancestor;
  std::optional<RankPlace> by_launcher;
  std::optional<RankPlace> by_torch;
  std::chrono::nanoseconds unix_time{};
  bool died = false;
  std::string origin;
  std::vector<std::uint64_t> connections;
};

}  // namespace optap::capture
