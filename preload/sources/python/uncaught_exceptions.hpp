#pragma once

#include "preload/sources/python/abi/api.hpp"

namespace optap::preload::python {

/// Emits the class and the traceback of the exception in a `sys.excepthook` audit event. The
/// message is left out, since making it runs the job's code and it may hold a secret.
void emit_uncaught_exception(Object* arguments);

}  // namespace optap::preload::python
