#pragma once

#include <string_view>

namespace optap::preload {

inline constexpr std::string_view kTorchLibrary = "libtorch_cpu";

/// Has every thread's ops recorded in each window. `library` is the path of the loaded
/// `kTorchLibrary`. It is called again for each new collector.
void hook_torch(const char* library);

}  // namespace optap::preload
