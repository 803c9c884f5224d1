#include "tests/fakes/cuda/driver/streams.hpp"

#include <algorithm>
#include <thread>
#include <utility>
#include <vector>

#include "tests/fakes/cuda/driver/devices.hpp"

// These are the handles that cuda.h leaves opaque. None is ever freed.
struct CUgraph_st {
  /// Each lasts from zero to its `end`.
  std::vector<standin::Activity> nodes;
};

struct CUgraphExec_st {
  std::uint32_t id;
  CUgraph_st graph;
};

struct CUstream_st {
  CUcontext context;
  std::uint32_t id;
  std::uint64_t busy_until;
  CUgraph capture;
  /// The stream will have written these values by the time that anything after them runs.
  std::vector<std::pair<std::uint32_t*, std::uint32_t>> writes;
};

struct CUctx_st {
  std::uint32_t id, device;
  CUstream_st null_stream;
  std::uint64_t busy_until;
};

struct CUevent_st {
  std::uint32_t id;
  std::uint64_t sync_id, time;
};
// NOLINTEND(readability-identifier-naming)

namespace standin {
namespace {

constexpr std::uint64_t kLatency = 1500;

std::mutex timeline;
std::atomic<std::uint32_t> last_context, last_stream{6}, last_event, last_graph;
std::atomic<std::uint64_t> last_event_sync, last_node;
thread_local CUcontext current = nullptr;
std::atomic<int> captures;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

CUcontext make_context(CUdevice device) {
  auto* context = new CUctx_st{.id = ++last_context, .device = static_cast<std::uint32_t>(device)};
  context->null_stream = {.context = context, .id = ++last_stream};
  const Activity record{.kind = CUPTI_ACTIVITY_KIND_CONTEXT,
                        .device = context->device,
                        .context = context->id,
                        .stream = context->null_stream.id};
  report(record);
  const std::scoped_lock lock(shared().contexts_mutex);
  shared().contexts.push_back(record);
  return context;
}

template <typename Use>
CUresult on_stream(CUstream stream, Use use) {
  const bool implicit =
      stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
  if (implicit && current == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  use(implicit ? current->null_stream : *stream);
  return CUDA_SUCCESS;
}

std::uint64_t read(const std::uint64_t& time) {
  const std::scoped_lock lock(timeline);
  return time;
}

void wait_until(std::uint64_t time) {
  for (std::uint64_t now = shared().now(); now < time; now = shared().now()) {
    std::this_thread::sleep_for(std::chrono::nanoseconds(time - now));
  }
}

Activity on(const CUstream_st& stream, Activity activity) {
  activity.device = stream.context->device;
  activity.context = stream.context->id;
  activity.stream = stream.id;
  return activity;
}

/// Returns when the work will end.
std::uint64_t run(CUstream_st& stream, Activity work, std::uint64_t duration) {
  {
    const std::scoped_lock lock(timeline);
    work.start = std::max(shared().now() + kLatency, stream.busy_until);
    work.end = stream.busy_until = work.start + duration;
    stream.context->busy_until = std::max(stream.context->busy_until, work.end);
  }
  report(on(stream, work));
  return work.end;
}

void synchronize(CUpti_ActivitySynchronizationType type, const CUctx_st& context, CUstream stream,
                 CUevent event, std::uint64_t until) {
  const std::uint64_t start = shared().now();
  wait_until(until);
  report({.start = start,
          .end = shared().now(),
          .event_sync = event != nullptr ? event->sync_id : ~std::uint64_t{0},
          .kind = CUPTI_ACTIVITY_KIND_SYNCHRONIZATION,
          .context = context.id,
          .stream = stream != nullptr ? stream->id : CUPTI_SYNCHRONIZATION_INVALID_VALUE,
          .event = event != nullptr ? event->id : CUPTI_SYNCHRONIZATION_INVALID_VALUE,
          .sync_type = type});
}

}  // namespace

CUresult submit(CUstream stream, Activity work, std::uint64_t duration, bool wait) {
  return on_stream(stream, [&](CUstream_st& target) {
    if (target.capture != nullptr) {
      work.end = duration;
      work.graph_node = ++last_node;
      target.capture->nodes.push_back(work);
      if (Observer* observer = shared().observer) observer->node_made(work.graph_node, 0);
      return;
    }
    const std::uint64_t end = run(target, work, duration);
    if (wait) wait_until(end);
  });
}

void finish_writes(CUstream stream) {
  on_stream(stream, [](CUstream_st& target) {
    const std::scoped_lock lock(timeline);
    for (const auto& [address, value] : std::exchange(target.writes, {})) *address = value;
  });
}

int current_device() {
  return current != nullptr ? static_cast<int>(current->device) : 0;
}

void set_target(Activity& copy, CUcontext target) {
  copy.target_device = target->device;
  copy.target_context = target->id;
}

}  // namespace standin

using namespace standin;

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  DRIVER_CALL(cuDevicePrimaryCtxRetain, {
    static std::array<CUcontext, kMaxDevices> primary;
    static std::array<std::once_flag, kMaxDevices> once;
    std::call_once(once.at(device), [&] { primary.at(device) = make_context(device); });
    *context = primary.at(device);
  });
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice /*device*/) {
  DRIVER_CALL(cuDevicePrimaryCtxRelease_v2, {});
}

CUresult cuCtxCreate_v4(CUcontext* context, CUctxCreateParams* /*parameters*/, unsigned /*flags*/,
                        CUdevice device) {
  DRIVER_CALL(cuCtxCreate_v4, { *context = current = make_context(device); });
}

CUresult cuCtxDestroy_v2(CUcontext /*context*/) {
  DRIVER_CALL(cuCtxDestroy_v2, {});
}

CUresult cuCtxSetCurrent(CUcontext context) {
  DRIVER_CALL(cuCtxSetCurrent, { current = context; });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  DRIVER_CALL(cuCtxGetCurrent, { *context = current; });
}

CUresult cuCtxSynchronize() {
  DRIVER_CALL(cuCtxSynchronize, {
    return on_stream(nullptr, [](const CUstream_st&) {
      synchronize(CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_CONTEXT_SYNCHRONIZE, *current, nullptr,
                  nullptr, read(current->busy_until));
    });
  });
}

CUresult cuStreamCreate(CUstream* stream, unsigned /*flags*/) {
  DRIVER_CALL(cuStreamCreate, {
    return on_stream(nullptr, [&](const CUstream_st&) {
      *stream = new CUstream_st{.context = current, .id = ++last_stream};
    });
  });
}

CUresult cuStreamDestroy_v2(CUstream /*stream*/) {
  DRIVER_CALL(cuStreamDestroy_v2, {});
}

CUresult cuStreamSynchronize(CUstream stream) {
  DRIVER_CALL(cuStreamSynchronize, {
    finish_writes(stream);
    return on_stream(stream, [](CUstream_st& target) {
      if (target.capture != nullptr ||
          (captures > 0 && capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL))
        refuse("cuStreamSynchronize", "a wait that would break the capture of a graph");
      synchronize(CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_SYNCHRONIZE, *target.context, &target,
                  nullptr, read(target.busy_until));
    });
  });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned /*flags*/) {
  DRIVER_CALL(cuStreamWaitEvent, {
    return on_stream(stream, [&](CUstream_st& target) {
      {
        const std::scoped_lock lock(timeline);
        target.busy_until = std::max(target.busy_until, event->time);
      }
      synchronize(CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_WAIT_EVENT, *target.context, &target,
                  event, 0);
    });
  });
}

CUresult cuStreamWriteValue32_v2(CUstream stream, CUdeviceptr address, cuuint32_t value,
                                 unsigned /*flags*/) {
  DRIVER_CALL(cuStreamWriteValue32_v2, {
    return on_stream(stream, [&](CUstream_st& target) {
      const std::scoped_lock lock(timeline);
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      target.writes.emplace_back(reinterpret_cast<std::uint32_t*>(address), value);
    });
  });
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
  DRIVER_CALL(cuEventCreate, { *event = new CUevent_st{.id = ++last_event}; });
}

CUresult cuEventDestroy_v2(CUevent /*event*/) {
  DRIVER_CALL(cuEventDestroy_v2, {});
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  DRIVER_CALL(cuEventRecord, {
    return on_stream(stream, [&](const CUstream_st& target) {
      event->time = std::max(shared().now(), read(target.busy_until));
      event->sync_id = ++last_event_sync;
      report(on(target, {.start = event->time,
                         .event_sync = event->sync_id,
                         .kind = CUPTI_ACTIVITY_KIND_CUDA_EVENT,
                         .event = event->id}));
    });
  });
}

CUresult cuEventQuery(CUevent event) {
  DRIVER_CALL(cuEventQuery,
              { return shared().now() < event->time ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS; });
}

CUresult cuEventSynchronize(CUevent event) {
  DRIVER_CALL(cuEventSynchronize, {
    return on_stream(nullptr, [&](const CUstream_st&) {
      synchronize(CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_EVENT_SYNCHRONIZE, *current, nullptr, event,
                  event->time);
    });
  });
}

CUresult cuEventElapsedTime_v2(float* milliseconds, CUevent start, CUevent end) {
  DRIVER_CALL(cuEventElapsedTime_v2,
              { *milliseconds = static_cast<float>(end->time - start->time) / 1e6F; });
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode /*mode*/) {
  DRIVER_CALL(cuStreamBeginCapture_v2, {
    ++captures;
    return on_stream(stream, [](CUstream_st& target) { target.capture = new CUgraph_st; });
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  DRIVER_CALL(cuStreamEndCapture, {
    --captures;
    return on_stream(stream,
                     [&](CUstream_st& target) { *graph = std::exchange(target.capture, nullptr); });
  });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  DRIVER_CALL(cuStreamIsCapturing, {
    return on_stream(stream, [&](const CUstream_st& target) {
      *status = target.capture != nullptr ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                          : CU_STREAM_CAPTURE_STATUS_NONE;
    });
  });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  DRIVER_CALL(cuThreadExchangeStreamCaptureMode, { std::swap(*mode, capture_mode); });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph,
                                     unsigned long long /*flags*/) {
  DRIVER_CALL(cuGraphInstantiateWithFlags, {
    *executable = (new CUgraphExec_st{++last_graph, *graph});
    std::uint64_t node_id = std::uint64_t{(*executable)->id} << 32;
    for (Activity& node : (*executable)->graph.nodes) {
      const std::uint64_t original = std::exchange(node.graph_node, node_id++);
      if (Observer* observer = shared().observer) observer->node_made(node.graph_node, original);
    }
  });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  const auto launch = [&] {
    return on_stream(stream, [&](CUstream_st& target) {
      for (Activity node : executable->graph.nodes) {
        node.graph = executable->id;
        run(target, node, node.end);
      }
    });
  };
  return driver_call("cuGraphLaunch", CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch, launch, executable);
}

CUresult cuGraphExecDestroy(CUgraphExec /*executable*/) {
  DRIVER_CALL(cuGraphExecDestroy, {});
}
CUresult cuGraphDestroy(CUgraph /*graph*/) {
  DRIVER_CALL(cuGraphDestroy, {});
}
