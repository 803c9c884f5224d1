/// Has Python report every call and return. Only with the GIL.
#pragma once

#include "preload/sources/python/abi/api.hpp"

namespace optap::preload::python {

void turn_calls(bool on);

bool is_our_profiler(Profiler profiler);

/// Before 3.12, takes the profile hook of each thread whose hook is free.
void follow_threads();

}  // namespace optap::preload::python
