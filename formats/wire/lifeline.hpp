/// Shows a collector whether a process, or any that has been forked from it, is still there.
///
/// A forked child calls only at its first op, and a daemon's parents have gone long before that.
/// But it inherits a mapping of an empty file, which the kernel will not seal against writing
/// while anyone has it mapped. Unlike a descriptor, the job neither sees nor closes it.
#pragma once

#include "formats/wire/descriptor.hpp"

namespace optap::wire {

/// Maps a new one until this process ends or execs. Empty on failure.
Descriptor hold_lifeline();

bool is_held(const Descriptor& lifeline);

}  // namespace optap::wire
