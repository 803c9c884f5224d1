/// Notices the modules that torch.compile loads, and what they hold.
#pragma once

#include "formats/wire/trace_config.hpp"

namespace optap::preload::inductor {

/// These are the `DataSource` hooks for generated kernels.
bool start();
void configure(const wire::TraceConfig* config);

}  // namespace optap::preload::inductor
