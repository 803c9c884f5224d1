#pragma once

#include <string_view>

#include "formats/wire/trace_config.hpp"
#include "preload/sources/torch/abi/layout.hpp"

namespace optap::preload {

inline constexpr std::string_view kTorchLibrary = "libtorch_cpu";

/// Has every thread's ops recorded in each window. `library` is the path of the loaded
/// `kTorchLibrary`. It is called again for each new collector.
void hook_torch(const char* library);

/// These are the `DataSource` hooks for ops.
bool start_ops();
void configure_ops(const wire::TraceConfig* config);

/// Sends what the collector must know before this thread's first op, for a source that writes ops
/// itself. Returns null if it could not, or if torch's layout is unknown.
const Layout* ready_for_ops();

}  // namespace optap::preload
