/// Has Python report every call and return. The caller must hold the GIL.
#pragma once

#include "preload/sources/python/abi/views.hpp"

namespace optap::preload::python {

void switch_call_tracing(bool on);

bool is_our_profiler(Profiler profiler);

/// Before 3.12, takes the profile hook of each thread whose hook is free.
void follow_threads();

enum ProfileEvent : std::uint8_t {
  kCall = 0,
  kReturn = 3,
  kBuiltinCall = 4,
  kBuiltinRaise = 5,
  kBuiltinReturn = 6
};

/// Must be called before each call of a builtin, and wraps one that starts a profiler.
///
/// Because we watch calls of builtins, Python reports their returns, to whichever profile hook is
/// there by then. A profiler that the job starts inside a builtin would see a return without its
/// call, which makes torch's raise an error. The wrapper prevents that.
void wrap_if_profiler_starter(const CallableView::Builtin& builtin);

}  // namespace optap::preload::python
