#pragma once

namespace optap::preload {

/// From here on, optap sees the job confine itself even if it looks the function for that up in
/// libc itself, as `ctypes.CDLL("libc.so.6")` does.
void watch_for_sandboxing();

}  // namespace optap::preload
