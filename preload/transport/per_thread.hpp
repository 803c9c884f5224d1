#pragma once

#include <pthread.h>

#include <memory>

#include "preload/base/errno_guard.hpp"
#include "preload/base/warn.hpp"
#include "preload/transport/connection.hpp"

namespace optap::preload {

/// Gives each thread a `State` from `Create`, for as long as the thread lives and the process
/// keeps its collector.
///
/// It uses a pthread key, not a thread_local destructor: those run at exit() too, before the
/// job's own exit handlers have run their last ops.
template <class State, std::unique_ptr<State> (*Create)()>
class PerThread {
 public:
  /// Must be called before any other use. Returns false if no thread can have a state.
  static bool start() {
    static constinit pthread_once_t once = PTHREAD_ONCE_INIT;
    static constinit bool started = false;
    pthread_once(&once, [] {
      started = pthread_key_create(&key, on_thread_exit) == 0 &&
                pthread_atfork(nullptr, nullptr, on_forked_child) == 0;
      if (!started) warn({"no thread key is left for us, so this process is not traced in full"});
    });
    return started;
  }

  /// Returns null until `get` has made one.
  static State* peek() { return current; }

  /// Returns null if this thread cannot be traced.
  static State* get() {
    if (made_for == session_number()) [[likely]] {
      return current;
    }
    return create();
  }

 private:
  [[gnu::noinline, gnu::cold]] static State* create() {
    const ErrnoGuard keep_errno;
    // A state that is made while the session changes may hold the ring of either.
    while (made_for != session_number()) {
      on_thread_exit(current);
      const std::uint32_t session = session_number();
      current = Create().release();
      made_for = session;
    }
    pthread_setspecific(key, current);
    return current;
  }

  static void on_thread_exit(void* state) {
    current = nullptr;
    made_for = 0;
    const std::unique_ptr<State> ending(static_cast<State*>(state));
  }

  // The parent's rings are not mapped here, so its states must be forgotten, not destroyed.
  static void on_forked_child() {
    current = nullptr;
    made_for = 0;
    pthread_setspecific(key, nullptr);
  }

  static inline constinit pthread_key_t key = 0;
  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local State* current = nullptr;
  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local std::uint32_t made_for =
      0;
};

}  // namespace optap::preload
