#include "preload/sources/cuda/subscription.hpp"

#include <algorithm>
#include <utility>

namespace optap::preload {
namespace {

/// Each buffer of the pool takes about 4 MB of the GPU's memory, and holds the times of 100,000
/// records. CUPTI 13.0 has been seen never to reuse them, and so to take 1 GiB from the job. The
/// default limit would only put that fault off for some minutes, at four times the memory.
constexpr std::size_t kPoolBuffers = 64;
constexpr std::size_t kDefaultPoolBuffers = 250;

}  // namespace

std::string Subscription::subscribe() {
  CUptiResult result = api_.subscribe(&subscriber_, client_.on_callback, nullptr);
  if (result != CUPTI_SUCCESS) {
    subscriber_ = nullptr;
    std::string failure = api_.failure("cuptiSubscribe", result);
    if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)
      return "another tool is using CUPTI: " + failure;
    if (result == CUPTI_ERROR_NOT_INITIALIZED)
      return failure + "; the driver may be too old for this CUPTI";
    return failure;
  }
  // The limit is certain to hold only if it is set before CUDA has started.
  limit_pool(true);
  api_.enable_callback(1, subscriber_, CUPTI_CB_DOMAIN_STATE, CUPTI_CBID_STATE_FATAL_ERROR);
  result = api_.enable_callback(1, subscriber_, CUPTI_CB_DOMAIN_RESOURCE,
                                CUPTI_CBID_RESOURCE_MODULE_LOADED);
  if (result != CUPTI_SUCCESS)
    reporter_.report_missing(Missing::details, "cubins",
                             api_.failure("cuptiEnableCallback", result));
  return "";
}

void Subscription::unsubscribe() {
  if (is_subscribed() && client_.phase.is_live())
    api_.unsubscribe(std::exchange(subscriber_, nullptr));
}

// Without the callback of a launch, its times still tie it to its op.
bool Subscription::watch_launches(bool on) {
  bool has_any = false;
  for (const CudaCall& call : calls_.all()) {
    if (call.launches && is_subscribed() && client_.phase.is_live())
      has_any |= api_.enable_callback(on ? 1 : 0, subscriber_, call.domain, call.id) == 0;
  }
  for (const CUpti_CallbackId id :
       {CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED}) {
    if (api_.graph_node_id != nullptr && is_subscribed() && client_.phase.is_live())
      api_.enable_callback(on ? 1 : 0, subscriber_, CUPTI_CB_DOMAIN_RESOURCE, id);
  }
  return has_any;
}

std::string Subscription::configure() {
  CUptiResult result = api_.set_thread_id_type(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM);
  if (result != CUPTI_SUCCESS) return api_.failure("cuptiSetThreadIdType", result);
  limit_pool(true);
  event_records_are_cheap_ =
      api_.version < kCuptiTimesEvents ||
      (api_.enable_event_times != nullptr && api_.enable_event_times(0) == CUPTI_SUCCESS);
  result = client_.register_buffers();
  if (result != CUPTI_SUCCESS) return api_.failure("cuptiActivityRegisterCallbacks", result);
  is_configured_ = true;
  return "";
}

void Subscription::limit_pool(bool on) {
  if (std::exchange(has_limited_pool_, on) == on) return;
  std::size_t buffers = on ? kPoolBuffers : kDefaultPoolBuffers;
  std::size_t size = sizeof buffers;
  api_.set_attribute(CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_POOL_LIMIT, &size, &buffers);
}

void Subscription::restore_defaults(CUpti_ActivityThreadIdType thread_ids) {
  if (!client_.phase.is_live()) return;
  limit_pool(false);
  if (!std::exchange(is_configured_, false)) return;
  if (api_.enable_all_waits != nullptr) api_.enable_all_waits(1);
  api_.set_thread_id_type(thread_ids);
}

std::string Subscription::begin_session(bool finds_contexts) {
  if (std::string failure = is_configured_ ? "" : configure(); !failure.empty()) return failure;
  if (!records_kernels_) {
    const CUptiResult result = api_.enable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
    if (result != CUPTI_SUCCESS) return api_.failure("cuptiActivityEnable", result);
    records_kernels_ = true;
  }
  enable(CUPTI_ACTIVITY_KIND_MEMCPY, "copies", work_kinds_);
  enable(CUPTI_ACTIVITY_KIND_MEMCPY2, "copies between devices", work_kinds_);
  enable(CUPTI_ACTIVITY_KIND_MEMSET, "memsets", work_kinds_);
  enable(CUPTI_ACTIVITY_KIND_CONTEXT, "contexts", work_kinds_);
  // Without it, a context's first work names its device.
  if (finds_contexts && api_.enable_and_dump != nullptr && client_.phase.is_live())
    api_.enable_and_dump(CUPTI_ACTIVITY_KIND_CONTEXT);
  return "";
}

void Subscription::enable_calls() {
  enable(CUPTI_ACTIVITY_KIND_RUNTIME, "runtime calls", call_kinds_);
  enable(CUPTI_ACTIVITY_KIND_DRIVER, "driver calls", call_kinds_);
  // Before 12.9, enabling waits enables event records too.
  const bool events_come_with_waits = api_.version < kCuptiSeparatesEvents;
  if (event_records_are_cheap_ || !events_come_with_waits)
    enable(CUPTI_ACTIVITY_KIND_SYNCHRONIZATION, "waits", call_kinds_);
  if (event_records_are_cheap_) {
    enable(CUPTI_ACTIVITY_KIND_CUDA_EVENT, events_come_with_waits ? nullptr : "event records",
           call_kinds_);
  }
  // A poll of an event that is not ready waits for nothing, and a watchdog makes thousands.
  if (api_.enable_all_waits != nullptr && client_.phase.is_live()) api_.enable_all_waits(0);
  // Enabling a kind resets its filter, so this comes after.
  for (const CudaCall& call : calls_.all()) {
    const auto filter = call.domain == CUPTI_CB_DOMAIN_RUNTIME_API ? api_.enable_runtime_call
                                                                   : api_.enable_driver_call;
    if (call.is_noise && filter != nullptr && client_.phase.is_live()) filter(call.id, 0);
  }
}

bool Subscription::end_session() {
  const bool has_stopped = disable(work_kinds_);
  if (!records_kernels_ || !can_end_session()) return has_stopped;
  if (!client_.phase.is_live() ||
      api_.disable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) != CUPTI_SUCCESS)
    return false;
  mark_session_ended();
  return has_stopped;
}

void Subscription::mark_session_ended() {
  records_kernels_ = false;
  has_ended_session_ = true;
}

/// A failure is not reported if `what` is null.
void Subscription::enable(CUpti_ActivityKind kind, const char* what, Kinds& enabled) {
  if (!client_.phase.is_live() || std::ranges::count(enabled, kind) > 0) return;
  if (const CUptiResult result = api_.enable(kind); result == CUPTI_SUCCESS) {
    enabled.push_back(kind);
  } else if (what != nullptr) {
    reporter_.report_missing(&enabled == &work_kinds_ ? Missing::work : Missing::details, what,
                             api_.failure("cuptiActivityEnable", result));
  }
}

bool Subscription::disable(Kinds& enabled) {
  std::erase_if(enabled, [&](CUpti_ActivityKind kind) {
    return client_.phase.is_live() && api_.disable(kind) == CUPTI_SUCCESS;
  });
  return enabled.empty();
}

}  // namespace optap::preload
