/// The door into a job that is already running. `optap attach` has one of its threads call it.
#include <pthread.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <memory>
#include <thread>

#include "preload/core/loaded_objects.hpp"
#include "preload/core/orders.hpp"
#include "preload/core/own_thread.hpp"
#include "preload/core/thread_ring.hpp"
#include "preload/cuda/tracer.hpp"
#include "preload/torch/hook.hpp"

namespace optap::preload {
namespace {

using namespace std::chrono_literals;

constinit std::atomic<bool> is_joining{false};

/// False if it has not come about in three seconds.
template <class Condition>
bool wait_until(const Condition& holds) {
  for (int naps = 0; naps < 3000; ++naps) {
    if (holds()) return true;
    std::this_thread::sleep_for(1ms);
  }
  return false;
}

// The last session may be one whose collector was killed a moment ago.
void* join(void* argument) {
  const std::unique_ptr<wire::Session> session(static_cast<wire::Session*>(argument));
  pthread_setname_np(pthread_self(), "optap-attach");
  if (!wait_until([] { return !is_in_session() && !is_joining.exchange(true); })) return nullptr;
  static constinit pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] {
    static_cast<void>(std::atexit([] { wait_until([] { return !is_joining; }); }));
    pthread_atfork(nullptr, nullptr, [] { is_joining = false; });
  });

  const bool wants_gpu = session->sources.gpu;
  adopt_session(std::move(*session));
  if (start_tracing()) {
    if (const char* const torch = find_library(kTorchLibrary); *torch != '\0') hook_torch(torch);
    if (wants_gpu && *find_library("libcuda.so") != '\0') start_gpu_tracing();
    start_orders();  // Last, so that the window finds every source ready.
  }
  is_joining = false;
  return nullptr;
}

}  // namespace
}  // namespace optap::preload

/// Returns 0 or an errno. All that takes time or a lock is left to a new thread.
extern "C" [[gnu::visibility("default")]] int optap_attach(const char* session) {
  auto parsed = optap::wire::parse_session(session);
  if (!parsed) return EINVAL;
  auto kept = std::make_unique<optap::wire::Session>(std::move(*parsed));
  const int error = optap::preload::start_own_thread(optap::preload::join, kept.get());
  if (error == 0) static_cast<void>(kept.release());  // NOLINT(*-unused-return-*)
  return error;
}
