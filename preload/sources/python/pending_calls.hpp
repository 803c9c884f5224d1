/// This is the only place from which we have Python do anything. It queues a pending call, which
/// the main thread makes between two of its own instructions.
#pragma once

#include <cstdint>

#include "formats/wire/trace_config.hpp"

namespace optap::preload::python {

/// Finds the interpreter, if the process has one.
void start();

/// Switches Python stacks and calls on or off.
void configure(const wire::TraceConfig* config);

enum class PendingCall : std::uint16_t {
  add_exit_hook = 1,
  name_modules = 2,
  follow_threads = 4,
  switch_call_tracing = 8,
  scan_modules = 16,
  read_groups = 32,
  switch_sampling_hooks = 64,
  send_thread_names = 128,
  look_for_optimizer = 256
};

/// Any thread may call it, with or without the GIL.
void request(PendingCall call);
/// Does the same, also if Python has yet to start.
void request_once_python_runs(PendingCall call);

/// Has the main thread call `scan`, which looks through the imported modules, once Python runs.
void request_module_scan(void (*scan)());

/// Asks, once, for a hook that runs as Python exits. Python may start after we do.
void add_exit_hook();

}  // namespace optap::preload::python
