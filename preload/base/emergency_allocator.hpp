/// Defines the preload's own `operator new`. The preload has no exceptions, so the usual one would
/// abort a job whose heap is full. This one falls back on a reserve, and ends the tracing before
/// that is spent.
#pragma once

namespace optap::preload {

/// Reserves address space only, and touches no page until the heap fails. `on_low` is called once,
/// and must end the tracing.
void reserve_emergency_memory(void (*on_low)());

}  // namespace optap::preload
