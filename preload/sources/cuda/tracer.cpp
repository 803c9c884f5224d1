#include "preload/sources/cuda/tracer.hpp"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "preload/base/loaded_objects.hpp"
#include "preload/base/sandbox.hpp"
#include "preload/base/wait_until.hpp"
#include "preload/base/warn.hpp"
#include "preload/session/control_thread.hpp"
#include "preload/session/session_state.hpp"
#include "preload/sources/cuda/flusher.hpp"
#include "preload/sources/cuda/job_profiler.hpp"
#include "preload/sources/cuda/recorder.hpp"
#include "preload/transport/thread_ring.hpp"

namespace optap::preload {
namespace {

using namespace std::chrono_literals;

/// Holds the parts of GPU tracing. A process has one, which the job's threads, CUPTI's threads and
/// the flusher all use. It is never destroyed, since CUPTI may call back while the process exits.
struct Tracer {
  Tracer(CuptiApi found, const Subscription::Client& client)
      : api(std::move(found)),
        calls(api),
        reporter(api),
        recorder(api, calls, client, reporter),
        profiler(api, client.register_buffers) {}

  const CuptiApi api;
  const CudaCalls calls;
  GpuReporter reporter;
  GpuRecorder recorder;
  JobProfiler profiler;
  Flusher flusher;
  const pid_t pid = getpid();
  std::atomic<CUptiResult> fatal_error{CUPTI_SUCCESS};
  /// The job's profiler needs CUPTI's one subscription too.
  std::atomic<bool> must_unsubscribe{false};
};

constinit TracerPhase phase{Phase::idle};
constinit std::atomic<Tracer*> started{nullptr};
/// A later attach repeats this status, which says why tracing could not start.
constinit std::atomic<const wire::GpuStatus*> refusal{nullptr};
/// This is true on the thread that starts tracing inside cuInit.
[[gnu::tls_model("initial-exec")]] constinit thread_local bool is_in_driver_start = false;

Tracer& tracer() {
  return *started.load(std::memory_order_acquire);
}

struct GpuThread {
  explicit GpuThread(std::shared_ptr<ThreadRing> shared)
      : ring(std::move(shared)),
        decoder(tracer().api, tracer().calls, tracer().recorder.filter, tracer().reporter.counters,
                ring->writer) {}

  std::shared_ptr<ThreadRing> ring;
  std::uint32_t last_launch = 0;
  ActivityDecoder decoder;
};

/// Returns the id that the records of the launched graph will carry, or 0 if CUPTI cannot tell.
std::uint32_t launched_graph(const CUpti_CallbackData& call) {
  const ErrnoGuard keep_errno;
  const auto find_id = tracer().api.graph_exec_id;
  // Every function that launches a graph takes it as its first parameter.
  const auto* const graph = static_cast<const CUgraphExec*>(call.functionParams);
  std::uint32_t id = 0;
  return find_id != nullptr && graph != nullptr && find_id(*graph, &id) == CUPTI_SUCCESS ? id : 0;
}

/// Writes a launch among the thread's op records, which shows exactly which op made the call.
void mark_launch(CUpti_CallbackDomain domain, CUpti_CallbackId id, const CUpti_CallbackData& call) {
  WindowFilter& filter = tracer().recorder.filter;
  const bool enters = call.callbackSite == CUPTI_API_ENTER;
  const CudaCall* const function =
      filter.has_wrong_graph_ids() ? tracer().calls.find(domain, id) : nullptr;
  if (function != nullptr && function->launches_graph) [[unlikely]] {
    // The driver call inside a runtime call is no launch of its own.
    [[gnu::tls_model("initial-exec")]] static constinit thread_local bool is_in_runtime = false;
    if (domain == CUPTI_CB_DOMAIN_RUNTIME_API) is_in_runtime = enters;
    if (enters && (domain == CUPTI_CB_DOMAIN_RUNTIME_API || !is_in_runtime))
      filter.on_graph_launch(launched_graph(call));
    return;
  }
  if (!enters || !filter.on_launch(call.correlationId)) return;
  GpuThread* const thread = SourceThreads<GpuThread>::get();
  // The driver call inside a runtime call has the same id.
  if (thread == nullptr ||
      std::exchange(thread->last_launch, call.correlationId) == call.correlationId)
    return;
  const std::uint32_t offset = tracer().reporter.counters.id_offset.load(std::memory_order_relaxed);
  thread->ring->writer.put(wire::RecordKind::launch,
                           wire::LaunchRecord{.correlation = call.correlationId + offset});
}

/// Writes a new node among the thread's op records, which shows the op that was captured into it.
void mark_graph_node(const CUpti_ResourceData& resource, bool is_copy) {
  const auto* const graph = static_cast<const CUpti_GraphData*>(resource.resourceDescriptor);
  const auto find_id = tracer().api.graph_node_id;
  wire::GraphNode record;
  if (graph != nullptr && tracer().recorder.is_wanted() &&
      find_id(graph->node, &record.node) == CUPTI_SUCCESS &&
      (!is_copy || find_id(graph->originalNode, &record.original) == CUPTI_SUCCESS))
    emit_metadata(record);
}

void on_callback(void* /*user*/, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                 const void* data) {
  if (!phase.is_live()) return;
  if (domain == CUPTI_CB_DOMAIN_RUNTIME_API || domain == CUPTI_CB_DOMAIN_DRIVER_API) [[likely]] {
    return mark_launch(domain, id, *static_cast<const CUpti_CallbackData*>(data));
  }
  const ErrnoGuard keep_errno;
  if (domain == CUPTI_CB_DOMAIN_RESOURCE && id == CUPTI_CBID_RESOURCE_MODULE_LOADED) {
    tracer().reporter.counters.driver_is_up = true;
    const auto* const module = static_cast<const CUpti_ModuleResourceData*>(
        static_cast<const CUpti_ResourceData*>(data)->resourceDescriptor);
    if (module == nullptr || module->pCubin == nullptr || module->cubinSize == 0) return;
    if (has_collector())
      tracer().reporter.cubins.add({module->pCubin, module->cubinSize},
                                   !tracer().recorder.is_wanted());
  } else if (domain == CUPTI_CB_DOMAIN_RESOURCE && (id == CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED ||
                                                    id == CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED)) {
    mark_graph_node(*static_cast<const CUpti_ResourceData*>(data),
                    id == CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED);
  } else if (domain == CUPTI_CB_DOMAIN_STATE && id == CUPTI_CBID_STATE_FATAL_ERROR) {
    tracer().fatal_error = static_cast<const CUpti_StateData*>(data)->notification.result;
    phase = Phase::broken;
    tracer().flusher.request_finish();
  }
}

void on_buffer_requested(std::uint8_t** buffer, std::size_t* size, std::size_t* max_records) {
  const ErrnoGuard keep_errno;
  if (tracer().profiler.request_buffer(buffer, size, max_records)) return;
  BufferPool& buffers = tracer().recorder.buffers;
  *buffer = buffers.acquire(tracer().api.version >= kCuptiTakesRefusal);
  *size = *buffer != nullptr ? buffers.bytes() : 0;
  *max_records = buffers.next_record_limit();
  if (tracer().profiler.may_promise_zeroed_buffers()) std::fill_n(*buffer, *size, 0);
}

void on_buffer_completed(CUcontext context, std::uint32_t stream, std::uint8_t* buffer,
                         std::size_t size, std::size_t filled) {
  const ErrnoGuard keep_errno;
  if (tracer().profiler.complete_buffer(context, stream, buffer, size, filled)) return;
  GpuRecorder& recorder = tracer().recorder;
  if (phase.is_live() && !recorder.filter.is_idle() && buffer != nullptr && filled > 0) {
    GpuThread* const thread = SourceThreads<GpuThread>::get();
    if (thread == nullptr || recorder.buffers.is_spare(buffer)) {
      ++tracer().reporter.counters.unreadable;
    } else {
      tracer().reporter.send_clock();
      thread->decoder.decode({buffer, filled});
    }
  }
  recorder.buffers.release(buffer);
}

CUptiResult register_buffers() {
  return tracer().api.register_buffers(on_buffer_requested, on_buffer_completed);
}

void on_exit() {
  const ErrnoGuard keep_errno;
  if (phase != Phase::over) tracer().flusher.finish();
}

void lend_cupti() {
  Tracer& self = tracer();
  const bool has_stopped = self.recorder.suspend();
  if (has_stopped) {
    self.recorder.hand_over(self.profiler.thread_ids(), self.must_unsubscribe);
  } else {
    self.reporter.report_problem(
        Missing::work,
        "GPU tracing stopped, because the job started a profiler of its own; CUPTI failed to stop, "
        "so that profiler was refused it");
  }
  phase.advance(Phase::yielding, has_stopped ? Phase::lent : Phase::stuck);
}

void finish_tracing() {
  Tracer& self = tracer();
  if (phase == Phase::yielding) lend_cupti();
  if (phase.advance(Phase::tracing, Phase::yielding)) self.recorder.suspend();
  if (phase == Phase::broken) {
    self.reporter.report_problem(Missing::work,
                                 "GPU tracing stopped, because CUPTI met a fatal error (" +
                                     std::to_string(self.fatal_error) + ")");
    self.recorder.suspend();
  }
  phase = phase == Phase::broken ? Phase::over : Phase::exited;
  self.reporter.send_pending();
  wait_until([&] { return self.reporter.cubins.send(); }, 1s, 10ms);
}

void poll_tracer(bool last) {
  if (last) return finish_tracing();
  Tracer& self = tracer();
  if (phase == Phase::yielding) lend_cupti();
  if (phase == Phase::lent) {
    if (self.recorder.is_wanted()) {
      self.reporter.report_missing(
          Missing::work, "some work",
          "CUPTI serves one client, and the job ran a profiler of its own");
    }
    phase.take_back([&] { return self.profiler.has_finished(); },
                    [&] { self.recorder.resume(self.profiler.end_session()); });
  }
  if (phase == Phase::tracing) self.recorder.poll();
  if (has_collector()) self.reporter.send_pending();
}

/// Returns the reason for a failure, or "".
std::string start_tracer(Tracer& self) {
  // Without interception, optap would not see a profiler's next session begin.
  if (!intercept_calls(reinterpret_cast<void*>(self.api.get_version), serve_cupti_call))
    self.profiler.mark_untrackable();
  // A flush succeeds only once a client has registered its buffers. No call tells whether that
  // client has finished, or which clock it gave CUPTI, and any setting of ours could disturb it.
  if (find_session()->starter == wire::Starter::attacher && self.api.flush(0) == CUPTI_SUCCESS) {
    return "the job has used a profiler of its own, which may still be running; to trace the GPU "
           "between that profiler's sessions, start the job with `optap run --paused`";
  }
  if (std::string failure = self.recorder.subscribe(); !failure.empty()) return failure;
  // This handler is registered after CUPTI's own, so that it runs before them.
  if (std::atexit(on_exit) != 0)
    self.reporter.report_missing(Missing::work, "the last records before exit", "atexit failed");
  self.reporter.send_status();
  self.reporter.send_clock();  // The clock may be set before the first flush.
  if (self.flusher.start(poll_tracer)) return "";
  self.recorder.hand_over(CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT, true);
  return "no thread could be started";
}

void refuse(const CuptiApi& api, const std::string& reason) {
  phase = Phase::over;
  warn({wire::kNoGpuTrace, reason});
  refusal = new wire::GpuStatus{api.path, api.version, wire::GpuStatus::kNone, reason};
  emit_metadata(*refusal.load());
}

}  // namespace

void configure_gpu(const wire::TraceConfig* sources) {
  // A forked child may come here before it has learnt that CUPTI is not its own.
  if (getpid() == tracer().pid && phase.is_live())
    tracer().recorder.set_enabled(sources != nullptr && sources->has("gpu"), !is_in_driver_start);
}

void notice_cupti(const void* address) {
  if (find_session() == nullptr || !find_session()->sources.has("gpu")) return;
  if (const SystemCalls calls; calls) intercept_lookups(address, serve_cupti_call);
}

void start_gpu_tracing() {
  const ErrnoGuard keep_errno;
  if (find_session() == nullptr || !find_session()->sources.has("gpu") || !start_tracing()) return;
  if (const wire::GpuStatus* const status = refusal) emit_metadata(*status);
  if (phase.advance(Phase::claimed, Phase::over)) return refuse({}, "the job uses CUPTI itself");
  if (!phase.advance(Phase::idle, Phase::starting)) return;

  // Flushing hangs in a forked child, which has neither CUPTI's threads nor ours.
  pthread_atfork(nullptr, nullptr, [] {
    phase = Phase::over;
    unsettled_sources = 0;
  });
  CuptiApi api = find_cupti_api();
  if (!api.error.empty()) return refuse(api, api.error);
  if (!SourceThreads<GpuThread>::start()) return refuse(api, "no thread key is left");
  started = new Tracer(std::move(api), {on_callback, register_buffers, phase});
  if (const std::string failure = start_tracer(tracer()); !failure.empty())
    return refuse(tracer().api, failure);
  keep_control_thread();
  is_in_driver_start = find_session()->starter != wire::Starter::attacher;
  start_sources(kCuptiSubscribed);
  is_in_driver_start = false;
  phase.advance(Phase::starting, Phase::tracing);
}

CUptiResult serve_cupti_call(const InterceptedCall& call) {
  phase.advance(Phase::idle, Phase::claimed);
  wait_until([] { return phase != Phase::starting; }, 5s);
  if (started == nullptr || phase == Phase::claimed || phase == Phase::over) return call.pass_on();

  Tracer& self = tracer();
  const bool is_our_copy = self.api.path == object_holding(call.function);
  if (!is_our_copy) self.profiler.mark_untrackable();
  self.profiler.begin_call();
  CUptiResult result = CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  const bool needs_subscription =
      call.entry == CuptiEntry::subscribe || call.entry == CuptiEntry::other || !is_our_copy;
  const bool is_new_need = needs_subscription && !self.must_unsubscribe.exchange(true);
  if (phase.lend(is_new_need, [&] { self.flusher.run_now(); })) {
    const bool was_recording = self.profiler.is_recording();
    result = is_our_copy ? self.profiler.serve(call) : call.pass_on();
    // Where kernels cannot be disabled, its first records would go to a buffer of ours.
    if (!was_recording && self.profiler.is_recording() && !self.recorder.buffers.all_are_back())
      self.api.flush(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  }
  self.profiler.end_call();
  return result;
}

}  // namespace optap::preload
