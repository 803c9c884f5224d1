#pragma once

#include <pthread.h>

#include <csignal>

namespace optap::preload {

/// Starts a detached thread that takes no signal, since the job's must go to the job's threads.
/// Returns 0 or an errno.
inline int start_own_thread(void* (*run)(void*), void* argument) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread{};
  const int error = pthread_create(&thread, nullptr, run, argument);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (error == 0) pthread_detach(thread);
  return error;
}

}  // namespace optap::preload
