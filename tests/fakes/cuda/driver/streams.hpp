// On the simulated GPU, a stream runs its work in order, in real time, and computes nothing.
#pragma once

#include "tests/fakes/cuda/driver/calls.hpp"

namespace standin {

/// Puts work that lasts `duration` ns on a stream, or into the graph that the stream captures.
/// With `wait`, returns when it has ended.
CUresult submit(CUstream stream, Activity work, std::uint64_t duration, bool wait = false);

/// What cuStreamWriteValue32 writes shows only to later copies on its stream, or after a wait.
void finish_writes(CUstream stream);

/// Returns zero where the thread has no context.
int current_device();

/// Names the context at the far end of a peer copy.
void set_target(Activity& copy, CUcontext target);

}  // namespace standin
