/// Shows a collector whether a process, or any that has been forked from it, is still there.
///
/// A forked child connects only at its first op, and a daemon's parents have gone long before that.
/// But it inherits a mapping of a small file, which the kernel will not seal against writing while
/// anyone has it mapped. Unlike a descriptor, the job neither sees nor closes it. A child that
/// cannot connect at all says so there, which takes no system call.
#pragma once

#include <atomic>
#include <cstdint>

#include "formats/wire/unique_fd.hpp"

namespace optap::wire {

/// Each bit is a reason why something went untraced.
enum class Untraced : std::uint8_t { sandboxed = 1, unreached = 2 };

/// The token holds the bits that any of the processes has reported.
using LivenessToken = std::atomic<std::uint8_t>;

/// Maps a new one until this process ends or execs, in place of `token` if that is not null.
/// The descriptor is empty on failure.
UniqueFd hold_token(LivenessToken*& token);

/// Puts private memory in its place.
void release_token(LivenessToken* token);

bool is_held(const UniqueFd& token);

std::uint8_t reports_on(const UniqueFd& token);

}  // namespace optap::wire
