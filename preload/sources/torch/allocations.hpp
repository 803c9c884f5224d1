#pragma once

namespace optap::preload {

/// Before torch's first allocation if possible. `library` is the path of the loaded libtorch_cpu.
void start_allocations(const char* library);

}  // namespace optap::preload
