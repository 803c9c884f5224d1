/// The life of GPU tracing in one process. It starts at most once and never starts again, since
/// CUPTI's ids and graphs do not survive that. Between windows it stays subscribed, with its
/// records and launch callbacks off.
#pragma once

namespace optap::preload {

/// From inside the driver's start-up, or as optap is attached.
void start_gpu_tracing();

/// The job is about to use CUPTI itself, which serves one client. Returns once it is free, or
/// false if it could not be freed: the job's callbacks would then be handed our buffers.
bool yield_cupti();

}  // namespace optap::preload
