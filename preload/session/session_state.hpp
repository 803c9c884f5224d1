/// Whether this process is recording, and what. A plain `optap run` is one window from start to
/// end.
#pragma once

#include <atomic>

#include "formats/wire/trace_config.hpp"

namespace optap::preload {

/// Null outside a window. What it points to never changes, and is never freed.
const wire::TraceConfig* recording();

/// Turns a source on or off. It may be called again with nothing changed.
///
/// It runs on any thread, with or without the GIL, perhaps inside an op callback, and under a lock
/// that `fork` waits for. So it must be brief, and must neither load a library nor add a fork
/// handler, as a `PerThread` does when it starts.
using Switch = void (*)(const wire::TraceConfig* sources);

/// Calls `turn` now, at each edge of a window, and when a collector comes or goes. Only after
/// `start_tracing`.
void follow_windows(Switch turn);

/// How many sources have records of the last window still to write. The collector waits up to two
/// seconds for them.
inline constinit std::atomic<int> unsettled_sources{0};

}  // namespace optap::preload
