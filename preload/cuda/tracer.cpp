#include "preload/cuda/tracer.hpp"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <utility>

#include "preload/core/gate.hpp"
#include "preload/core/thread_ring.hpp"
#include "preload/core/wait_until.hpp"
#include "preload/core/warn.hpp"
#include "preload/core/window.hpp"
#include "preload/cuda/buffers.hpp"
#include "preload/cuda/cubins.hpp"
#include "preload/cuda/decoder.hpp"
#include "preload/cuda/devices.hpp"
#include "preload/cuda/flusher.hpp"
#include "preload/cuda/subscription.hpp"

namespace optap::preload {
namespace {

using namespace std::chrono_literals;

enum class Phase : std::uint8_t {
  idle,
  claimed,  ///< By the job, before we could start.
  starting,
  tracing,
  exiting,
  yielding,
  broken,  ///< CUPTI has shut itself down.
  over,
};

/// A change between CUPTI's clock and the monotonic one that no drift explains.
constexpr std::int64_t kClockStepNanoseconds = 1'000'000;

/// About as many as come in the time that the collector waits for them.
constexpr int kMostFlushesToSettle = 15;

/// Never destroyed: CUPTI may call back while the process exits.
class Tracer {
 public:
  Tracer(CuptiApi found, const Subscription::Client& client)
      : api(std::move(found)), calls(api), subscription_(api, calls, client) {}

  /// Returns why it could not, or "".
  std::string start();
  void note_clock();
  void turn(bool on);
  void lacks(const char* what, const std::string& failure);

  const CuptiApi api;
  const CudaCalls calls;
  BufferPool buffers;
  GpuTally tally;
  CubinQueue cubins;
  Flusher flusher;
  std::atomic<CUptiResult> fatal_error{CUPTI_SUCCESS};

 private:
  void settle();
  void greet_collector();
  void add_trouble(const std::string& trouble);
  void report();
  void work(bool last);
  bool stop_records();
  bool flush(std::uint32_t flags);
  void send_news();

  Subscription subscription_;
  /// All so far, since each status replaces the one before it.
  std::string troubles_;
  bool status_is_told_ = false;
  std::atomic<std::int64_t> clock_offset_{0};
  std::atomic<std::uint64_t> clock_steps_{0};
  wire::GpuLoss untold_loss_;
  const DeviceQuery device_query_;
  bool has_asked_for_devices_ = false;
  std::vector<wire::GpuDevice> untold_devices_;
  bool flush_has_failed_ = false;
  std::uint32_t greeted_session_ = 0;
  const pid_t pid_ = getpid();
  Gate turning_;
  std::atomic<bool> is_on_{true};
  /// The flushes that the last window's records may still take.
  std::atomic<int> flushes_to_settle_{0};
};

constinit std::atomic<Phase> phase{Phase::idle};
constinit Tracer* tracer = nullptr;
/// From the start of tracing until CUPTI has given back our last buffer, or shut down.
constinit std::atomic<bool> holds_cupti{false};
/// On a thread that is in a CUPTI call of ours, which may come back through our own exports.
[[gnu::tls_model("initial-exec")]] constinit thread_local bool is_ours = false;

bool advance(Phase from, Phase to) {
  return phase.compare_exchange_strong(from, to);
}

bool is_live() {
  const Phase now = phase.load(std::memory_order_acquire);
  return now >= Phase::starting && now <= Phase::yielding;
}

struct GpuThread {
  explicit GpuThread(std::shared_ptr<ThreadRing> shared)
      : ring(std::move(shared)), decoder(tracer->api, tracer->calls, tracer->tally, ring->writer) {}

  std::shared_ptr<ThreadRing> ring;
  std::uint32_t last_launch = 0;
  ActivityDecoder decoder;
};

/// Its place among the thread's records shows exactly which op made the call.
void mark_launch(const CUpti_CallbackData& call) {
  if (call.callbackSite != CUPTI_API_ENTER) return;
  GpuThread* const thread = SourceThreads<GpuThread>::get();
  // The driver call inside a runtime call has the same id.
  if (thread == nullptr ||
      std::exchange(thread->last_launch, call.correlationId) == call.correlationId)
    return;
  thread->ring->writer.put(wire::RecordKind::launch,
                           wire::LaunchRecord{.correlation = call.correlationId});
}

void on_callback(void* /*user*/, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                 const void* data) {
  if (!is_live()) return;
  if (domain == CUPTI_CB_DOMAIN_RUNTIME_API || domain == CUPTI_CB_DOMAIN_DRIVER_API) [[likely]] {
    return mark_launch(*static_cast<const CUpti_CallbackData*>(data));
  }
  const KeepErrno keep_errno;
  if (domain == CUPTI_CB_DOMAIN_RESOURCE && id == CUPTI_CBID_RESOURCE_MODULE_LOADED) {
    const auto* const module = static_cast<const CUpti_ModuleResourceData*>(
        static_cast<const CUpti_ResourceData*>(data)->resourceDescriptor);
    if (module != nullptr && module->pCubin != nullptr && module->cubinSize > 0 && has_collector())
      tracer->cubins.add({module->pCubin, module->cubinSize});
  } else if (domain == CUPTI_CB_DOMAIN_STATE && id == CUPTI_CBID_STATE_FATAL_ERROR) {
    tracer->fatal_error = static_cast<const CUpti_StateData*>(data)->notification.result;
    phase = Phase::broken;
    holds_cupti = false;
    tracer->flusher.finish_soon();
  }
}

void on_buffer_wanted(std::uint8_t** buffer, std::size_t* size, std::size_t* most_records) {
  const KeepErrno keep_errno;
  *buffer = tracer->buffers.lend(tracer->api.version >= kCuptiTakesRefusal);
  *size = *buffer != nullptr ? BufferPool::kBytes : 0;
  *most_records = 0;
}

void on_buffer_filled(CUcontext /*context*/, std::uint32_t /*stream*/, std::uint8_t* buffer,
                      std::size_t /*size*/, std::size_t filled) {
  const KeepErrno keep_errno;
  if (is_live() && buffer != nullptr && filled > 0) {
    GpuThread* const thread = SourceThreads<GpuThread>::get();
    if (thread == nullptr || tracer->buffers.is_spare(buffer)) {
      ++tracer->tally.unreadable;
    } else {
      tracer->note_clock();
      thread->decoder.decode({buffer, filled});
    }
  }
  tracer->buffers.take_back(buffer);
}

void on_lack(const char* what, const std::string& failure) {
  tracer->lacks(what, failure);
}

void on_exit() {
  const KeepErrno keep_errno;
  advance(Phase::tracing, Phase::exiting);
  if (phase != Phase::over) tracer->flusher.finish();
}

std::string Tracer::start() {
  if (!buffers.is_ready()) return "there is no memory for CUPTI's buffers";
  if (std::string failure = subscription_.subscribe(); !failure.empty()) return failure;
  std::string failure = subscription_.enable_records();
  if (failure.empty()) {
    subscription_.enable_callbacks();
    // After CUPTI's own, so that it runs before them.
    if (std::atexit(on_exit) != 0) lacks("the last records before exit", "atexit failed");
    report();
    note_clock();  // It may be set before the first flush.
    if (!flusher.start([this](bool last) { work(last); })) failure = "no thread could be started";
  }
  if (!failure.empty()) {
    subscription_.disable_records();
    subscription_.release();
    return failure;
  }
  holds_cupti = phase != Phase::broken;
  return "";
}

void Tracer::turn(bool on) {
  // A forked child may come here before it has learnt that CUPTI is not its own.
  if (getpid() != pid_) return;
  const Gate::Pass pass(turning_);
  if (!pass || phase != Phase::tracing || is_on_ == on) return;
  subscription_.turn(on);
  is_on_ = on;
  if (!on && flushes_to_settle_.exchange(kMostFlushesToSettle) == 0) ++unsettled_sources;
}

// A buffer comes back once the GPU has finished all the work in it.
void Tracer::settle() {
  int left = flushes_to_settle_;
  const int next = is_on_ || phase != Phase::tracing || buffers.all_are_back() ? 0 : left - 1;
  if (left > 0 && flushes_to_settle_.compare_exchange_strong(left, next) && next == 0)
    --unsettled_sources;
}

void Tracer::greet_collector() {
  if (std::exchange(greeted_session_, session_number()) == session_number()) return;
  status_is_told_ = has_asked_for_devices_ = false;
  if (find_session()->starter == wire::Starter::attacher) tell(wire::GpuModule{});
}

void Tracer::add_trouble(const std::string& trouble) {
  warn({trouble});
  troubles_ += (troubles_.empty() ? "" : "; ") + trouble;
  status_is_told_ = false;
}

void Tracer::lacks(const char* what, const std::string& failure) {
  add_trouble(std::string("the GPU trace lacks ") + what + ": " + failure);
}

void Tracer::report() {
  status_is_told_ = status_is_told_ || tell(wire::GpuStatus{api.path, api.version, 1, troubles_});
}

void Tracer::note_clock() {
  bool failed = false;
  const auto read_theirs = [&] {
    std::uint64_t now = 0;
    failed |= api.timestamp(&now) != CUPTI_SUCCESS;
    return now;
  };
  const wire::ClockPair pair = wire::read_together(find_session()->tick_source, read_theirs);
  const wire::ClockPair steady = wire::read_together(wire::TickSource::monotonic, read_theirs);
  if (failed) return;
  const auto offset = static_cast<std::int64_t>(steady.other - steady.ticks.count);
  const std::int64_t before = clock_offset_.exchange(offset);
  if (before != 0 && std::abs(offset - before) > kClockStepNanoseconds) ++clock_steps_;
  tell(wire::GpuClock{pair.ticks.count, pair.other});
}

void Tracer::work(bool last) {
  is_ours = true;
  if (!last) {
    const bool is_busy = is_on_ || flushes_to_settle_ > 0;
    if (phase == Phase::tracing && is_busy) flush(0);
    if (has_collector()) send_news();
    if (is_busy) settle();
    return;
  }
  turning_.close();
  const bool stopped = stop_records();
  const Phase ending = phase.exchange(Phase::over);
  if (ending == Phase::yielding && stopped) subscription_.release();
  if (stopped) holds_cupti = false;
  if (ending == Phase::yielding) {
    add_trouble("GPU tracing stopped, because the job started a profiler of its own");
    if (!stopped) add_trouble("CUPTI failed to stop, so that profiler was refused it");
  } else if (ending == Phase::broken) {
    add_trouble("GPU tracing stopped, because CUPTI met a fatal error (" +
                std::to_string(fatal_error) + ")");
  }
  send_news();
  settle();
  wait_until([this] { return cubins.send(); }, 1s, 10ms);
}

/// False if CUPTI may still have a buffer of ours, or ask for one.
bool Tracer::stop_records() {
  const bool stopped = subscription_.disable_records();
  // Only a forced flush brings every buffer back. It does not wait for the GPU.
  return is_live() && flush(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) && stopped;
}

bool Tracer::flush(std::uint32_t flags) {
  note_clock();
  const CUptiResult result = api.flush(flags);
  if (result != CUPTI_SUCCESS && is_live() && !std::exchange(flush_has_failed_, true)) {
    lacks("some records", api.failure("cuptiActivityFlushAll", result));
  }
  std::size_t dropped = 0;
  if (is_live() && api.dropped_records(nullptr, 0, &dropped) == CUPTI_SUCCESS)
    tally.dropped += dropped;
  return result == CUPTI_SUCCESS;
}

// What finds no room in the ring waits for the next turn.
void Tracer::send_news() {
  greet_collector();
  wire::GpuLoss& loss = untold_loss_;
  loss.dropped += tally.dropped.exchange(0);
  loss.untimed += tally.untimed.exchange(0);
  loss.unreadable += tally.unreadable.exchange(0);
  loss.clock_steps += clock_steps_.exchange(0);
  if (loss.dropped + loss.untimed + loss.unreadable + loss.clock_steps > 0 && tell(loss)) loss = {};

  if (tally.driver_is_up && !std::exchange(has_asked_for_devices_, true)) {
    tally.own_thread = static_cast<pid_t>(syscall(SYS_gettid));
    if (!device_query_.ask(untold_devices_)) {
      lacks("device properties and occupancy", "the driver did not give them");
    }
  }
  std::erase_if(untold_devices_, [](const wire::GpuDevice& device) { return tell(device); });
  report();
  cubins.send();
}

void refuse(const CuptiApi& api, const std::string& reason) {
  phase = Phase::over;
  warn({wire::kNoGpuTrace, reason});
  tell(wire::GpuStatus{api.path, api.version, 0, reason});
}

}  // namespace

void start_gpu_tracing() {
  const KeepErrno keep_errno;
  if (find_session() == nullptr || !find_session()->sources.gpu || !start_tracing()) return;
  if (advance(Phase::claimed, Phase::over)) return refuse({}, "the job uses CUPTI itself");
  if (!advance(Phase::idle, Phase::starting)) return;

  // Flushing hangs in a forked child, which has neither CUPTI's threads nor ours.
  pthread_atfork(nullptr, nullptr, [] {
    phase = Phase::over;
    holds_cupti = false;
    unsettled_sources = 0;
  });
  is_ours = true;
  CuptiApi api = find_cupti_api();
  if (!api.trouble.empty()) {
    refuse(api, api.trouble);
  } else if (!SourceThreads<GpuThread>::start()) {
    refuse(api, "no thread key is left");
  } else {
    tracer = new Tracer(std::move(api),
                        {on_callback, on_buffer_wanted, on_buffer_filled, is_live, on_lack});
    if (const std::string failure = tracer->start(); !failure.empty()) refuse(tracer->api, failure);
    if (advance(Phase::starting, Phase::tracing)) {
      follow_windows(
          [](const wire::Sources* sources) { tracer->turn(sources != nullptr && sources->gpu); });
    }
  }
  is_ours = false;
}

bool yield_cupti() {
  if (is_ours || advance(Phase::idle, Phase::claimed)) return true;
  const KeepErrno keep_errno;
  wait_until([] { return phase != Phase::starting; }, 5s);
  if (advance(Phase::tracing, Phase::yielding) || holds_cupti) tracer->flusher.finish();
  return !holds_cupti;
}

}  // namespace optap::preload
