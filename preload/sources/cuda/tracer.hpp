/// These functions start GPU tracing, and share CUPTI with the job's own profiler.
#pragma once

#include "formats/wire/trace_config.hpp"
#include "preload/sources/cuda/interception.hpp"

namespace optap::preload {

/// This is the `DataSource` hook that switches GPU tracing on and off.
void configure_gpu(const wire::TraceConfig* sources);

/// The loader hook calls this for the copy of CUPTI that holds `address`, before any look-up in it.
void notice_cupti(const void* address);

/// The driver calls this as it starts, and so does an attach.
void start_gpu_tracing();

/// Serves a call that the job makes into CUPTI, which allows only one client. optap hands CUPTI
/// over first. If it cannot, the job is told that CUPTI is taken.
CUptiResult serve_cupti_call(const InterceptedCall& call);

}  // namespace optap::preload
