/// Launchers such as torchrun, mpirun and srun give each process its rank in the environment.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>

#include "formats/capture/rank_entries.hpp"

namespace optap::collector {

/// `environment` holds NAME=VALUE entries, each ended by a zero byte. The only task of a launch has
/// no rank.
std::optional<capture::RankPlace> place_in(std::string_view environment);

/// Reads the environment that the process was started with.
std::optional<capture::RankPlace> place_of(pid_t pid);

/// Returns the rendezvous address and the scheduler's job id. Two ranks of one job may spell them
/// differently.
std::string origin_in(std::string_view environment);
std::string origin_of(pid_t pid);

}  // namespace optap::collector
