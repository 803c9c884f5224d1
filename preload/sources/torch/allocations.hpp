#pragma once

#include "formats/wire/trace_config.hpp"

namespace optap::preload {

/// These are the `DataSource` hooks for allocations and frees.
bool start_allocations();
void configure_allocations(const wire::TraceConfig* config);

}  // namespace optap::preload
