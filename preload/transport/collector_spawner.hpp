/// Traces without the launcher: the environment names a capture, and the job starts its collector.
#pragma once

#include <optional>

#include "formats/wire/handshake.hpp"

namespace optap::preload {

/// Returns the session that the environment gives, with or without a launcher. Without one, it also
/// sets the variables that the launcher would have, so it must be called before the job has
/// threads.
std::optional<wire::Session> session_from_environment();

/// Starts a collector for a session that has no launcher, unless another of the job's processes
/// has. It accepts calls as soon as this returns. Returns 0 or an errno.
int spawn_collector(const wire::Session& session);

}  // namespace optap::preload
