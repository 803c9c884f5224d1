/// Reads the rank and the process groups from torch.distributed. Only with the GIL.
#pragma once

namespace optap::preload::python {

/// From now on, hears of each group as it is made. Does nothing until torch.distributed has been
/// imported, or a second time.
void watch_groups();

/// Tells the collector of those that it has not heard of.
void read_groups();

/// An exception has reached the top of the main thread.
void mark_rank_as_failed();

/// At Python's exit. Tells the collector that this rank's end is orderly, unless that has happened.
void leave_groups();

}  // namespace optap::preload::python
