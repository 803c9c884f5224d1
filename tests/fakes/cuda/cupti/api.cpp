// These are the entry points that optap uses, and those that libtorch_cpu imports.
#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "tests/fakes/cuda/cupti/callers.hpp"
#include "tests/fakes/cuda/cupti/names.hpp"
#include "tests/fakes/cuda/cupti/records.hpp"
#include "tests/fakes/cuda/cupti/tracer.hpp"

namespace standin {
namespace {

/// Returns null where there is no stand-in driver.
Link* driver() {
  static Link* const link = [] {
    void* library = dlopen("libcuda.so.1", RTLD_NOW);
    void* entry = library != nullptr ? dlsym(library, "standin_link") : nullptr;
    return entry != nullptr ? reinterpret_cast<Link* (*)()>(entry)() : nullptr;
  }();
  return link;
}

bool fails(const char* function) {
  return driver() != nullptr && driver()->fails(function);
}

Tracer& tracer() {
  static Tracer* const tracer = [] {
    auto* made = new Tracer(*driver());
    Observer* none = nullptr;
    if (!driver()->observer.compare_exchange_strong(none, made)) {
      refuse("libcupti", "a second copy is in use");
    }
    return made;
  }();
  return *tracer;
}

/// Returns whether the call is the job's own profiler's, though a tracer may have passed it on.
bool by_profiler() {
  // A Python job also starts the driver, and so the tracer, through ctypes.
  return profiler_on_stack() || (driver() != nullptr && driver()->ctypes_profiler != 0 &&
                                 driver()->place() == Place::kOutside && ctypes_on_stack());
}

/// On the release that deadlocks, a tracer can never turn the kernel kind off.
bool in_session() {
  const bool is_stuck = claimed_version(*driver()) == kDeadlockingVersion;
  const std::uint64_t kernels = std::uint64_t{1} << CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
  return (tracer().buffers.kinds() & ~(is_stuck ? kernels : 0)) != 0;
}

/// Runs the body of a call that needs a driver, once the rules have allowed it.
template <typename Body>
CUptiResult stateful(const char* function, Step step, Body body) {
  if (driver() == nullptr) return kCuda13 ? CUPTI_ERROR_UNKNOWN : CUPTI_ERROR_NOT_INITIALIZED;
  Rules& rules = tracer().rules;
  rules.check_place(function, step);
  const bool by_tracer = !by_profiler();
  if (by_tracer) rules.check(function, step, in_session(), tracer().buffers.has_callbacks());
  if (!rules.usable()) return CUPTI_ERROR_NOT_INITIALIZED;
  if (by_tracer && fails(function)) {
    rules.excuse();
    return CUPTI_ERROR_UNKNOWN;
  }
  if constexpr (std::is_void_v<decltype(body())>) {
    body();
    return CUPTI_SUCCESS;
  } else {
    return body();
  }
}

CUpti_SubscriberHandle handle() {
  return reinterpret_cast<CUpti_SubscriberHandle>(&tracer());
}

bool subscribed(CUpti_SubscriberHandle subscriber) {
  return subscriber == handle() && tracer().subscriber != nullptr;
}

void set_all(Tracer::Switches::value_type& switches, bool on) {
  for (std::atomic<bool>& one : switches) one = on;
}

bool exists(CUpti_CallbackDomain domain, CUpti_CallbackId cbid) {
  if (domain == CUPTI_CB_DOMAIN_RESOURCE) return cbid < CUPTI_CBID_RESOURCE_SIZE;
  if (domain == CUPTI_CB_DOMAIN_STATE) return cbid < CUPTI_CBID_STATE_SIZE;
  return callback_name(domain, cbid) != nullptr;
}

CUptiResult enable_kind(CUpti_ActivityKind kind, bool on) {
  if (kind <= CUPTI_ACTIVITY_KIND_INVALID || kind >= CUPTI_ACTIVITY_KIND_COUNT) {
    return CUPTI_ERROR_INVALID_KIND;
  }
  const std::uint64_t bit = std::uint64_t{1} << kind;
  if (by_profiler()) {
    tracer().profiler_kinds = on ? tracer().profiler_kinds | bit : tracer().profiler_kinds & ~bit;
  } else if (tracer().profiler_kinds != 0) {
    refuse("libcupti", "changes the kinds under the job's profiler");
  } else if (!on && kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL &&
             claimed_version(*driver()) == kDeadlockingVersion) {
    refuse("cuptiActivityDisable", "this release may deadlock here");
  }
  if (kind == CUPTI_ACTIVITY_KIND_RUNTIME || kind == CUPTI_ACTIVITY_KIND_DRIVER) {
    auto& muted = tracer().muted[kind == CUPTI_ACTIVITY_KIND_RUNTIME ? CUPTI_CB_DOMAIN_RUNTIME_API
                                                                     : CUPTI_CB_DOMAIN_DRIVER_API];
    if (on && !by_profiler() && std::ranges::any_of(muted, [](bool one) { return one; })) {
      refuse("cuptiActivityEnable", "out of order: enabling a kind resets its filter");
    }
    set_all(muted, false);
  }
  tracer().buffers.enable(kind, on);
  if (!in_session()) tracer().rules.session_ended();
  return CUPTI_SUCCESS;
}

[[maybe_unused]] CUptiResult filter(CUpti_CallbackDomain domain, CUpti_CallbackId cbid, bool on) {
  if (!exists(domain, cbid)) return CUPTI_ERROR_INVALID_PARAMETER;
  tracer().muted.at(domain).at(cbid) = !on;
  return CUPTI_SUCCESS;
}

void set_attribute(CUpti_ActivityAttribute attribute, std::size_t size, const void* value) {
  Buffers& buffers = tracer().buffers;
  const bool zeroed = attribute == CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER;
  const bool per_thread = attribute == CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER;
  const bool flag =
      zeroed || per_thread || attribute == CUPTI_ACTIVITY_ATTR_MEM_ALLOCATION_TYPE_HOST_PINNED;
  if (size != (flag ? sizeof(std::uint8_t) : sizeof(std::size_t))) {
    refuse("cuptiActivitySetAttribute", "the wrong size for this attribute");
  }
  if (attribute == CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_POOL_LIMIT)
    driver()->pool_limit = static_cast<std::int64_t>(*static_cast<const std::size_t*>(value));
  if (zeroed) buffers.zeroed_by_client = *static_cast<const std::uint8_t*>(value) != 0;
  if (per_thread) buffers.per_thread = *static_cast<const std::uint8_t*>(value) != 0;
}

}  // namespace
}  // namespace standin

using namespace standin;

CUptiResult cuptiGetVersion(std::uint32_t* version) {
  if (fails(__func__)) return CUPTI_ERROR_UNKNOWN;
  *version = driver() != nullptr ? claimed_version(*driver()) : CUPTI_API_VERSION;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult result, const char** text) {
  const char* name = result_name(result);
  if (fails(__func__)) return CUPTI_ERROR_UNKNOWN;
  *text = name != nullptr ? name : "<unknown>";
  return name != nullptr ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, std::uint32_t cbid,
                                 const char** name) {
  *name = nullptr;
  if (fails(__func__)) return CUPTI_ERROR_UNKNOWN;
  *name = callback_name(domain, cbid);
  return *name != nullptr ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiGetTimestamp(std::uint64_t* time) {
  if (fails(__func__)) return CUPTI_ERROR_UNKNOWN;
  *time = driver() != nullptr ? driver()->now() : nanoseconds(CLOCK_REALTIME);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetGraphExecId(CUgraphExec graph, std::uint32_t* id) {
  if (fails(__func__)) return CUPTI_ERROR_UNKNOWN;
  *id = *reinterpret_cast<const std::uint32_t*>(graph);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetGraphNodeId(CUgraphNode node, std::uint64_t* id) {
  if (fails(__func__)) return CUPTI_ERROR_UNKNOWN;
  *id = *reinterpret_cast<const std::uint64_t*>(node);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(std::uint8_t* buffer, std::size_t size,
                                       CUpti_Activity** record) {
  if (buffer == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  return fails(__func__) ? CUPTI_ERROR_UNKNOWN : next_record(buffer, size, record);
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* subscriber, CUpti_CallbackFunc callback,
                           void* user_data) {
  return stateful(__func__, Step::kSubscribe, [&] {
    CUpti_CallbackFunc none = nullptr;
    if (driver()->subscribed != 0 || !tracer().subscriber.compare_exchange_strong(none, callback)) {
      if (!by_profiler()) tracer().rules.refused();
      return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    }
    if (by_profiler()) {
      tracer().rules.profiler_subscribed();
    } else {
      tracer().rules.subscribed();
    }
    driver()->subscribers = 1;
    tracer().user_data = user_data;
    *subscriber = handle();
    return CUPTI_SUCCESS;
  });
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle subscriber) {
  return stateful(__func__, Step::kOther, [&] {
    if (!subscribed(subscriber)) return CUPTI_ERROR_INVALID_PARAMETER;
    for (auto& domain : tracer().wanted) set_all(domain, false);
    tracer().subscriber = nullptr;
    driver()->correlation = 1;
    driver()->subscribers = 0;
    if (!by_profiler()) tracer().rules.unsubscribed();
    return CUPTI_SUCCESS;
  });
}

CUptiResult cuptiEnableCallback(std::uint32_t enable, CUpti_SubscriberHandle subscriber,
                                CUpti_CallbackDomain domain, CUpti_CallbackId cbid) {
  return stateful(__func__, Step::kOther, [&] {
    if (!subscribed(subscriber) || !exists(domain, cbid)) return CUPTI_ERROR_INVALID_PARAMETER;
    tracer().wanted.at(domain).at(cbid) = enable != 0;
    return CUPTI_SUCCESS;
  });
}

CUptiResult cuptiEnableDomain(std::uint32_t enable, CUpti_SubscriberHandle subscriber,
                              CUpti_CallbackDomain domain) {
  return stateful(__func__, Step::kOther, [&] {
    if (!subscribed(subscriber)) return CUPTI_ERROR_INVALID_PARAMETER;
    set_all(tracer().wanted.at(domain), enable != 0);
    return CUPTI_SUCCESS;
  });
}

CUptiResult cuptiGetThreadIdType(CUpti_ActivityThreadIdType* type) {
  return stateful(__func__, Step::kOther, [&] { *type = tracer().thread_ids; });
}

CUptiResult cuptiSetThreadIdType(CUpti_ActivityThreadIdType type) {
  return stateful(__func__, Step::kSetting, [&] { tracer().thread_ids = type; });
}

CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute attribute, std::size_t* size,
                                      void* value) {
  return stateful(__func__, Step::kSetting, [&] { set_attribute(attribute, *size, value); });
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
  return stateful(__func__, Step::kOther, [&] {
    if (request == nullptr || complete == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
    if (tracer().profiler_kinds != 0 && !by_profiler()) {
      refuse("cuptiActivityRegisterCallbacks", "replaces the callbacks of the job's profiler");
    }
    tracer().buffers.set_callbacks(request, complete);
    return CUPTI_SUCCESS;
  });
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock) {
  if (!by_profiler()) refuse(__func__, "it can zero kernel times");
  return stateful(__func__, Step::kOther, [&] { tracer().buffers.set_clock(clock); });
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  if (kind == CUPTI_ACTIVITY_KIND_KERNEL) refuse(__func__, "the KERNEL kind serializes the GPU");
  return stateful(__func__, Step::kKind, [&] { return enable_kind(kind, true); });
}

CUptiResult cuptiActivityEnableAndDump(CUpti_ActivityKind kind) {
  return stateful(__func__, Step::kKind, [&] {
    if (kind != CUPTI_ACTIVITY_KIND_CONTEXT) return CUPTI_ERROR_INVALID_KIND;
    if (driver()->place() == Place::kInjection) refuse("libcupti", "a dump inside cuInit");
    enable_kind(kind, true);
    const std::scoped_lock lock(driver()->contexts_mutex);
    for (const Activity& context : driver()->contexts) tracer().record(context);
    return CUPTI_SUCCESS;
  });
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  if (driver() != nullptr)
    std::this_thread::sleep_for(std::chrono::milliseconds(tracer().link.disable_ms));
  return stateful(__func__, Step::kOther, [&] { return enable_kind(kind, false); });
}

CUptiResult cuptiActivityFlushAll(std::uint32_t flag) {
  const bool forced = (flag & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) != 0;
  return stateful(__func__, forced ? Step::kForcedFlush : Step::kFlush, [&] {
    if (!tracer().buffers.has_callbacks()) return CUPTI_ERROR_INVALID_OPERATION;
    tracer().buffers.flush(forced);
    return CUPTI_SUCCESS;
  });
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext /*context*/, std::uint32_t /*stream*/,
                                              std::size_t* dropped) {
  return stateful(__func__, Step::kOther, [&] { *dropped = tracer().buffers.dropped.exchange(0); });
}

CUptiResult cuptiActivityPushExternalCorrelationId(CUpti_ExternalCorrelationKind /*kind*/,
                                                   std::uint64_t /*id*/) {
  return stateful(__func__, Step::kOther, [] {});
}

CUptiResult cuptiActivityPopExternalCorrelationId(CUpti_ExternalCorrelationKind /*kind*/,
                                                  std::uint64_t* /*id*/) {
  return stateful(__func__, Step::kOther, [] {});
}

CUptiResult cuptiFinalize() {
  if (!by_profiler()) refuse(__func__, "it is not safe in a running job");
  return CUPTI_SUCCESS;
}

#if CUPTI_API_VERSION >= 130000
CUptiResult cuptiActivityEnableRuntimeApi(CUpti_CallbackId cbid, std::uint8_t enable) {
  return stateful(__func__, Step::kOther,
                  [&] { return filter(CUPTI_CB_DOMAIN_RUNTIME_API, cbid, enable != 0); });
}

CUptiResult cuptiActivityEnableDriverApi(CUpti_CallbackId cbid, std::uint8_t enable) {
  return stateful(__func__, Step::kOther,
                  [&] { return filter(CUPTI_CB_DOMAIN_DRIVER_API, cbid, enable != 0); });
}

CUptiResult cuptiActivityEnableCudaEventDeviceTimestamps(std::uint8_t enable) {
  return stateful(__func__, Step::kOther, [&] { tracer().event_timestamps = enable != 0; });
}
#endif
