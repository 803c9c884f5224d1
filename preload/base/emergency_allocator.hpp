/// The preload's own `operator new`. It has no exceptions, so the usual one would abort a job whose
/// heap is full. This one falls back on a reserve, and ends the tracing before that is spent.
#pragma once

namespace optap::preload {

/// Address space only: no page is touched until the heap fails.
void set_memory_aside();

}  // namespace optap::preload
