/// The only place from which we have Python do anything: a pending call, which the main thread
/// makes between two of its own instructions.
#pragma once

#include <cstdint>

#include "formats/wire/trace_config.hpp"

namespace optap::preload::python {

/// Finds the interpreter, if the process has one.
void start();

/// Turns stacks, calls and kernel nodes on or off, at the edge of a window.
void configure(const wire::TraceConfig* config);

enum class PendingCall : std::uint8_t {
  add_exit_hook = 1,
  name_modules = 2,
  follow_threads = 4,
  switch_call_tracing = 8,
  scan_modules = 16,
  read_groups = 32
};

/// From any thread, with or without the GIL.
void request(PendingCall call);

/// Has the main thread call `scan`, which looks through the imported modules, once Python runs.
void request_module_scan(void (*scan)());

/// Requests the first errand, unless that has been done. Python may start after we do.
void add_exit_hook();

}  // namespace optap::preload::python
