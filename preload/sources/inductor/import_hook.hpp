/// Notices the modules that torch.compile loads, and what they hold.
#pragma once

#include "formats/wire/trace_config.hpp"

namespace optap::preload::generated {

/// At the edge of a window: whether it must `catch_up`. That is so for each new collector, and
/// whenever nodes are turned on or off.
bool falls_behind(const wire::TraceConfig* sources);

/// For the bridge: goes through all that has been loaded so far, and watches for more.
void catch_up();

}  // namespace optap::preload::generated
