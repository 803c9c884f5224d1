/// Reads the rank and the process groups from torch.distributed. The caller must hold the GIL.
#pragma once

namespace optap::preload::python {

/// Starts to watch for new groups, once torch.distributed has been imported. It may be called
/// again.
void watch_groups();

/// Emits the groups that the collector does not know yet.
void read_groups();

/// Records that an exception has reached the top of the main thread.
void mark_rank_as_failed();

/// Runs as Python exits, and emits that the rank ended in order unless it has failed.
void leave_groups();

}  // namespace optap::preload::python
