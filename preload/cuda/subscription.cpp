#include "preload/cuda/subscription.hpp"

#include <utility>

namespace optap::preload {
namespace {

constexpr std::pair<CUpti_ActivityKind, const char*> kKinds[] = {
    {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, "kernels"},
    {CUPTI_ACTIVITY_KIND_MEMCPY, "copies"},
    {CUPTI_ACTIVITY_KIND_MEMCPY2, "copies between devices"},
    {CUPTI_ACTIVITY_KIND_MEMSET, "memsets"},
    {CUPTI_ACTIVITY_KIND_RUNTIME, "runtime calls"},
    {CUPTI_ACTIVITY_KIND_DRIVER, "driver calls"},
    {CUPTI_ACTIVITY_KIND_SYNCHRONIZATION, "waits"},
    {CUPTI_ACTIVITY_KIND_CUDA_EVENT, "event records"},
    {CUPTI_ACTIVITY_KIND_CONTEXT, "contexts"},
};

}  // namespace

std::string Subscription::subscribe() {
  const CUptiResult result = api_.subscribe(&subscriber_, client_.on_callback, nullptr);
  if (result == CUPTI_SUCCESS) return "";
  std::string failure = api_.failure("cuptiSubscribe", result);
  if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)
    return "another tool is using CUPTI: " + failure;
  if (result == CUPTI_ERROR_NOT_INITIALIZED)
    return failure + "; the driver may be too old for this CUPTI";
  return failure;
}

std::string Subscription::enable_records() {
  CUptiResult result = api_.set_thread_id_type(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM);
  if (result != CUPTI_SUCCESS) return api_.failure("cuptiSetThreadIdType", result);
  const bool event_records_are_cheap =
      api_.version < kCuptiTimesEvents ||
      (api_.enable_event_times != nullptr && api_.enable_event_times(0) == CUPTI_SUCCESS);
  result = api_.register_buffers(client_.on_buffer_wanted, client_.on_buffer_filled);
  if (result != CUPTI_SUCCESS) return api_.failure("cuptiActivityRegisterCallbacks", result);

  for (const auto& [kind, what] : kKinds) {
    // Before 12.9, enabling waits enables event records too.
    const bool is_event = kind == CUPTI_ACTIVITY_KIND_CUDA_EVENT;
    const bool comes_with_waits = api_.version < kCuptiSeparatesEvents;
    if (!event_records_are_cheap &&
        (is_event || (kind == CUPTI_ACTIVITY_KIND_SYNCHRONIZATION && comes_with_waits)))
      continue;
    result = api_.enable(kind);
    if (result == CUPTI_SUCCESS) {
      enabled_.push_back(kind);
    } else if (kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
      return api_.failure("cuptiActivityEnable", result);
    } else if (!is_event || !comes_with_waits) {
      client_.lacks(what, api_.failure("cuptiActivityEnable", result));
    }
  }
  // A poll of an event that is not ready waits for nothing, and a watchdog makes thousands.
  if (api_.enable_all_waits != nullptr) api_.enable_all_waits(0);
  filter_noise();
  return "";
}

// Enabling a kind resets its filter, so this comes after.
void Subscription::filter_noise() {
  for (const CudaCall& call : calls_.all()) {
    const auto filter = call.domain == CUPTI_CB_DOMAIN_RUNTIME_API ? api_.enable_runtime_call
                                                                   : api_.enable_driver_call;
    if (call.is_noise && filter != nullptr) filter(call.id, 0);
  }
}

// Without the callback of a launch, its times still tie it to its op.
void Subscription::enable_callbacks() {
  api_.enable_callback(1, subscriber_, CUPTI_CB_DOMAIN_STATE, CUPTI_CBID_STATE_FATAL_ERROR);
  const CUptiResult result = api_.enable_callback(1, subscriber_, CUPTI_CB_DOMAIN_RESOURCE,
                                                  CUPTI_CBID_RESOURCE_MODULE_LOADED);
  if (result != CUPTI_SUCCESS) client_.lacks("cubins", api_.failure("cuptiEnableCallback", result));
  watch_launches(true);
}

void Subscription::watch_launches(bool on) {
  for (const CudaCall& call : calls_.all()) {
    if (call.launches) api_.enable_callback(on ? 1 : 0, subscriber_, call.domain, call.id);
  }
}

// Contexts are few, and every later window needs to know of them.
void Subscription::turn(bool on) {
  // A launch that is marked and has no record counts as lost.
  if (!on && client_.is_live()) watch_launches(false);
  for (const CUpti_ActivityKind kind : enabled_) {
    if (kind != CUPTI_ACTIVITY_KIND_CONTEXT && client_.is_live())
      (on ? api_.enable : api_.disable)(kind);
  }
  if (on && client_.is_live()) filter_noise();
  if (on && client_.is_live()) watch_launches(true);
}

bool Subscription::disable_records() {
  bool stopped = true;
  for (const CUpti_ActivityKind kind : enabled_) {
    stopped &= client_.is_live() && api_.disable(kind) == CUPTI_SUCCESS;
  }
  return stopped;
}

// The next client expects CUPTI's defaults.
void Subscription::release() {
  if (api_.enable_all_waits != nullptr) api_.enable_all_waits(1);
  api_.set_thread_id_type(CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT);
  api_.unsubscribe(subscriber_);
}

}  // namespace optap::preload
