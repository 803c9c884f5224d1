/// The life of GPU tracing in one process: its start, its threads, and whose CUPTI is.
#pragma once

#include "formats/wire/trace_config.hpp"
#include "preload/sources/cuda/interception.hpp"

namespace optap::preload {

/// This is the `DataSource` hook that switches GPU tracing on and off.
void configure_gpu(const wire::TraceConfig* sources);

/// As a copy of CUPTI that holds `address` is loaded, before anyone can look its functions up.
void notice_cupti(const void* address);

/// From inside the driver's start-up, or as optap is attached.
void start_gpu_tracing();

/// The job is using CUPTI itself, which serves one client. optap makes way first. If it cannot,
/// the job is told that CUPTI is taken.
CUptiResult serve_cupti_call(const InterceptedCall& call);

}  // namespace optap::preload
