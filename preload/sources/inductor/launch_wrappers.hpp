/// For the length of a --replay window, builtins of ours stand in the place of what Inductor's code
/// calls. Each makes a `KernelEvent` around the original. The caller must hold the GIL.
///
/// Torch would report Triton launches itself if it believed that its profiler was on. But that
/// belief is the job's to set and clear, and it changes how autotuning times its candidates.
#pragma once

#include "preload/sources/python/abi/api.hpp"

namespace optap::preload::inductor {

/// Adds or removes the wrappers of the C++ kernels and allocators among a module's globals.
void set_launch_wrappers(python::Object* globals, bool in_place);

/// Adds or removes the wrapper of the method through which all Triton kernels are launched.
void set_triton_wrapper(bool in_place);

/// Tells whether the open window records the launches of generated kernels.
bool records_kernel_events();

}  // namespace optap::preload::inductor
