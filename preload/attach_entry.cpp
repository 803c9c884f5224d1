/// This is the entry point for a job that is already running. `optap attach` has one of its threads
/// call it.
#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <memory>

#include "preload/base/errno_guard.hpp"
#include "preload/base/helper_thread.hpp"
#include "preload/base/loaded_objects.hpp"
#include "preload/base/wait_until.hpp"
#include "preload/sandboxing.hpp"
#include "preload/session/control_thread.hpp"
#include "preload/sources/cuda/devices.hpp"
#include "preload/sources/cuda/tracer.hpp"
#include "preload/sources/torch/op_callbacks.hpp"
#include "preload/transport/thread_ring.hpp"

namespace optap::preload {
namespace {

using namespace std::chrono_literals;

/// The last session may be one whose collector was killed a moment ago.
constexpr auto kLastSessionTimeout = 3s;
/// These waits time out, since the waiting thread may hold a lock that joining needs.
constexpr auto kExitTimeout = 10s;
constexpr auto kForkTimeout = 500ms;

/// Names the process in which a thread is setting the sources up. A forked child has another id.
constinit std::atomic<pid_t> joining_process{0};
constinit std::atomic<bool> has_begun_exit{false};

void wait_until_joined(std::chrono::milliseconds timeout) {
  const ErrnoGuard keep_errno;
  wait_until([] { return joining_process != getpid(); }, timeout);
}

// `exit` never returns, so an address inside it on the stack is no leftover of an earlier call.
bool main_thread_is_in_exit() {
  Dl_info unused{};
  void* symbol = nullptr;
  void* const function = dlsym(RTLD_NEXT, "exit");
  const auto* const top = static_cast<std::uintptr_t**>(dlsym(RTLD_DEFAULT, "__libc_stack_end"));
  if (top == nullptr || dladdr1(function, &unused, &symbol, RTLD_DL_SYMENT) == 0 ||
      symbol == nullptr) {
    return false;
  }
  const auto returns_there = [&](std::uintptr_t word) {
    return word - reinterpret_cast<std::uintptr_t>(function) - 1 <
           static_cast<const ElfW(Sym)*>(symbol)->st_size;
  };
  const std::size_t words = getpagesize() / sizeof **top;
  std::uintptr_t* page = *top - (reinterpret_cast<std::uintptr_t>(*top) / sizeof **top % words);
  // The kernel leaves a gap below the stack.
  for (unsigned char resident = 0; mincore(page, 1, &resident) == 0; page -= words) {
    if (std::any_of(page, page + words, returns_there)) return true;
  }
  return false;
}

/// Torch may be half destroyed once this is true.
bool is_exiting() {
  return has_begun_exit || main_thread_is_in_exit();
}

/// Makes an exit wait for the joining thread. Returns false if one is under way already.
bool hold_exit() {
  static constinit pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] {
    static_cast<void>(std::atexit([] {
      has_begun_exit = true;
      wait_until_joined(kExitTimeout);
    }));
  });
  return !is_exiting();
}

/// A child would inherit the locks that the joining thread holds in torch and in the loader.
void hold_forks() {
  static constinit pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once,
               [] { pthread_atfork([] { wait_until_joined(kForkTimeout); }, nullptr, nullptr); });
}

void start_attached_session(wire::Session session) {
  const bool wants_gpu = session.sources.has("gpu");
  adopt_session(std::move(session));
  if (!start_tracing()) return;
  watch_for_sandboxing();
  // This comes after tracing's own handler, so that a fork waits before it takes that lock.
  hold_forks();
  if (const char* const torch = find_library(kTorchLibrary); *torch != '\0') hook_torch(torch);
  // CUPTI may hang in a loader's forked worker, and could start CUDA in a parent that will fork.
  if (wants_gpu && DeviceQuery().driver_is_running()) start_gpu_tracing();
  join_session();  // This comes last, so that the window finds every source ready.
}

void* join(void* argument) {
  const std::unique_ptr<wire::Session> session(static_cast<wire::Session*>(argument));
  pthread_setname_np(pthread_self(), "optap-attach");
  if (is_dormant) wake_control_thread();  // It may not know yet that its last session is over.
  const auto try_to_claim = [] {
    if (joining_process.exchange(getpid()) == getpid()) return false;
    if (!is_in_session()) return true;
    joining_process = 0;
    return false;
  };
  if (!wait_until(try_to_claim, kLastSessionTimeout)) return nullptr;
  if (hold_exit()) start_attached_session(std::move(*session));
  joining_process = 0;
  return nullptr;
}

}  // namespace
}  // namespace optap::preload

/// Returns 0 or an errno, which is ESHUTDOWN if the process is exiting. All that takes time is
/// left to a new thread.
extern "C" [[gnu::visibility("default")]] int optap_attach(const char* session) {
  auto parsed = optap::wire::parse_session(session);
  if (!parsed) return EINVAL;
  if (optap::preload::is_exiting()) return ESHUTDOWN;
  auto kept = std::make_unique<optap::wire::Session>(std::move(*parsed));
  const int error = optap::preload::start_helper_thread(optap::preload::join, kept.get());
  if (error == 0) static_cast<void>(kept.release());  // NOLINT(*-unused-return-*)
  return error;
}
