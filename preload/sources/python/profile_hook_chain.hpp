/// Because we watch calls of builtins, Python reports their returns, and to whichever profile
/// hook is there by then. A profiler that the job starts inside a builtin would so be told of a
/// return without its call, which makes torch's raise an error. Only with the GIL.
#pragma once

#include "preload/sources/python/abi/views.hpp"

namespace optap::preload::python {

enum ProfileEvent : std::uint8_t {
  kCall = 0,
  kReturn = 3,
  kBuiltinCall = 4,
  kBuiltinRaise = 5,
  kBuiltinReturn = 6
};

/// Before each call of a builtin. One that starts a profiler is made to put that right.
void mind_profilers(const CallableView::Builtin& builtin);

}  // namespace optap::preload::python
