#pragma once

#include <pthread.h>

#include "preload/sources/torch/abi/api.hpp"

namespace optap::preload {

/// The mutex around torch's list of global callbacks, or null if it cannot be found.
///
/// A thread takes it at its first op and after each change of the list, and torch does nothing
/// about it at a fork. `library` is the path of the loaded libtorch_cpu.
pthread_mutex_t* find_callback_lock(const TorchApi& api, const char* library);

}  // namespace optap::preload
