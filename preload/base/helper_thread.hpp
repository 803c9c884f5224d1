#pragma once

#include <pthread.h>

#include <csignal>

namespace optap::preload {

/// Blocks all signals of the calling thread, and so of any thread or process that it starts.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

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
