/// Launchers such as torchrun, mpirun and srun give each process its rank in the environment.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>

#include "formats/capture/rank_entries.hpp"

namespace optap::collector {

/// `environment` holds NAME=VALUE, each ended by a zero byte. A launch's only task has no rank.
std::optional<capture::RankPlace> launcher_rank_in(std::string_view environment);

/// Reads the environment that the process was started with.
std::optional<capture::RankPlace> launcher_rank_of(pid_t pid);

/// Returns the rendezvous address and the scheduler's job id, which ranks may spell differently.
std::string rendezvous_in(std::string_view environment);
std::string rendezvous_of(pid_t pid);

}  // namespace optap::collector
