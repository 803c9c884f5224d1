/// The rank that a launcher gives in the environment.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>

#include "formats/capture/rank_entries.hpp"

namespace optap::collector {

/// `environment` is NAME=VALUE, each ended by a zero byte. Absent for the only task of a launch.
std::optional<capture::RankPlace> place_in(std::string_view environment);

/// By the environment that the process was started with.
std::optional<capture::RankPlace> place_of(pid_t pid);

/// Where that environment says that the ranks meet, and the job that a scheduler runs them in. Two
/// ranks of one job may spell it differently.
std::string origin_in(std::string_view environment);
std::string origin_of(pid_t pid);

}  // namespace optap::collector
