#include "preload/session/exit_status.hpp"

#include <pthread.h>
#include <unistd.h>

#include <cstdlib>

#include "preload/base/errno_guard.hpp"
#include "preload/base/sandbox.hpp"
#include "preload/transport/thread_ring.hpp"

namespace optap::preload {
namespace {

constinit pid_t watched_pid = 0;

// A child inherits the handler, and must not be made to connect by it.
void tell_exit_status(int status, void* /*user*/) {
  const ErrnoGuard keep_errno;
  if (watched_pid != 0 && (is_sandboxed() || getpid() == watched_pid) && has_collector())
    emit_metadata(wire::ExitStatus{.has_exited = 1, .status = static_cast<std::uint8_t>(status)});
}

}  // namespace

void watch_exit() {
  static constinit bool has_handler = false;
  has_handler = has_handler || (pthread_atfork(nullptr, nullptr, [] { watched_pid = 0; }) == 0 &&
                                on_exit(tell_exit_status, nullptr) == 0);
  watched_pid = getpid();
  if (has_handler) emit_metadata(wire::ExitStatus{});
}

}  // namespace optap::preload
