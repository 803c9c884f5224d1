// These functions find out who is calling. The rules bind every caller but a job's own profiler,
// which is code in libjob_profiler.so.
#pragma once

namespace standin {

/// After this, nothing here needs the loader's lock, which a client may hold on another thread.
void prepare_stack_walks();

/// These look at the whole stack, since a tracer may intercept a call and pass it on.
bool profiler_on_stack();
bool ctypes_on_stack();

/// Returns whether this thread is running exit handlers.
bool exiting();

}  // namespace standin
