#include "preload/sources/python/pending_calls.hpp"

#include <pthread.h>

#include <atomic>
#include <string>
#include <utility>

#include "preload/base/errno_guard.hpp"
#include "preload/sources/python/call_tracer.hpp"
#include "preload/sources/python/frames.hpp"
#include "preload/sources/python/modules.hpp"
#include "preload/sources/python/optimizers.hpp"
#include "preload/sources/python/process_groups.hpp"
#include "preload/sources/python/sampling.hpp"
#include "preload/transport/thread_ring.hpp"

namespace optap::preload::python {
namespace {

constinit std::atomic<std::uint16_t> requested{0};
constinit std::atomic<bool> queued{false};
constinit std::atomic<bool> has_requested_exit_hook{false};
constinit std::atomic<bool> exiting{false};
constinit std::atomic<bool> wants_calls{false};
constinit std::atomic<void (*)()> module_scanner{nullptr};
/// Says why this Python cannot be read, or is null.
constinit const std::string* failure = nullptr;

Object* on_python_exit(Object* /*self*/, Object* const* /*arguments*/, std::ptrdiff_t /*count*/) {
  exiting = true;
  is_main_thread = true;
  leave_groups();
  remove_sampling_hooks();
  finalisation.close();
  return api.nothing();
}

/// Returns false if an exception is set that belongs to the job, such as that of a Ctrl-C.
bool watch_for_exit() {
  static constinit bool is_watching = false;
  if (is_watching) return true;
  static FastFunction definition{"optap_exit", on_python_exit};
  const Reference atexit(api.import("atexit", nullptr, nullptr, nullptr, 0));
  if (!atexit && api.error_is(*api.import_error) == 0) return false;
  if (atexit) {
    const Reference function(api.make_function(&definition, nullptr, nullptr));
    const Reference result(function ? api.call_method(atexit.get(), "register", "O", function.get())
                                    : nullptr);
  }
  api.clear_error();
  return is_watching = true;
}

int run_pending_calls(void* /*user*/) {
  const ErrnoGuard keep_errno;
  queued = false;
  const std::uint16_t calls = requested.exchange(0);
  const auto has = [calls](PendingCall call) {
    return (calls & static_cast<std::uint16_t>(call)) != 0;
  };
  if (exiting || api.is_finalizing() != 0) return 0;
  is_main_thread = true;
  if ((has(PendingCall::add_exit_hook) && !watch_for_exit()) ||
      (has(PendingCall::switch_sampling_hooks) && !switch_sampling_hooks())) {
    request(static_cast<PendingCall>(calls));
    return -1;
  }
  if (has(PendingCall::switch_call_tracing)) switch_call_tracing(wants_calls);
  if (has(PendingCall::scan_modules)) module_scanner.load()();
  if (has(PendingCall::read_groups)) read_groups();
  if (has(PendingCall::look_for_optimizer)) look_for_optimizer();
  if (has(PendingCall::name_modules)) name_modules();
  if (has(PendingCall::follow_threads)) follow_threads();
  if (has(PendingCall::send_thread_names)) send_thread_names();
  api.clear_error();
  return 0;
}

void add_pending_call(PendingCall call) {
  requested |= static_cast<std::uint16_t>(call);
}

void queue_pending_calls() {
  if (exiting || queued.exchange(true)) return;
  if (api.add_pending_call(run_pending_calls, nullptr) != 0) queued = false;
}

void reset_calls_in_child() {
  finalisation.reset();
  queued = false;
}

}  // namespace

void start() {
  start_modules();
  wire::PythonLoaded python;
  std::string found_failure;
  const bool can_read = find_interpreter(python.release, found_failure);
  if (!python.release.empty()) emit_metadata(python);
  if (!can_read) {
    if (!found_failure.empty()) failure = new std::string(std::move(found_failure));
    return;
  }
  pthread_atfork(nullptr, nullptr, reset_calls_in_child);
  is_readable = true;
  if (find_session()->has_windows && api.is_initialized() != 0) add_exit_hook();
}

void configure(const wire::TraceConfig* config) {
  const bool stacks = config != nullptr && config->has("python_stacks");
  const bool calls = config != nullptr && config->has("python_calls");
  static constinit std::uint32_t emitted_in = 0;
  if ((stacks || calls) && failure != nullptr &&
      std::exchange(emitted_in, session_number()) != session_number()) {
    report_stack_failure(std::string(wire::kNoPythonStacks) + *failure);
  }
  if (!is_readable) return;
  if (stacks || calls) start_watching_code();
  reads_stacks = stacks;
  if (wants_calls.exchange(calls) != calls) add_pending_call(PendingCall::switch_call_tracing);
  static constinit std::uint32_t groups_read_in = 0;
  if (std::exchange(groups_read_in, session_number()) != session_number())
    add_pending_call(PendingCall::read_groups);
  // Before Python has started, the calls wait to be queued with `add_exit_hook`.
  if (api.is_initialized() == 0) return;
  if (stacks || calls) add_exit_hook();
  if (requested != 0) queue_pending_calls();
}

void request(PendingCall call) {
  add_pending_call(call);
  queue_pending_calls();
}

void request_once_python_runs(PendingCall call) {
  add_pending_call(call);
  if (api.is_initialized() != 0) queue_pending_calls();
}

void request_module_scan(void (*scan)()) {
  module_scanner = scan;
  request_once_python_runs(PendingCall::scan_modules);
}

void add_exit_hook() {
  if (!has_requested_exit_hook.exchange(true)) request(PendingCall::add_exit_hook);
}

}  // namespace optap::preload::python
