#pragma once

#include <pthread.h>

#include "formats/wire/signals_blocked.hpp"

namespace optap::preload {

using wire::SignalsBlocked;

/// Starts a detached thread that takes no signal, since the job's must go to the job's threads.
/// Returns 0 or an errno.
inline int start_helper_thread(void* (*run)(void*), void* argument) {
  const SignalsBlocked blocked;
  pthread_t thread{};
  const int error = pthread_create(&thread, nullptr, run, argument);
  if (error == 0) pthread_detach(thread);
  return error;
}

}  // namespace optap::preload
