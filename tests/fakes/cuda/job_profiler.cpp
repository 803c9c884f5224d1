// This stands for a job's own profiler. Like Kineto it is linked against CUPTI, and it makes its
// calls in Kineto's order.
#include <cupti.h>

#include <algorithm>

#include "tests/fakes/cuda/link.hpp"

namespace {

constexpr std::size_t kBufferSize = 1 << 20;
constexpr std::array kKinds{CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                            CUPTI_ACTIVITY_KIND_RUNTIME, CUPTI_ACTIVITY_KIND_DRIVER};

std::atomic<int> kernels, strays;
std::atomic<std::uint64_t> began;

std::uint64_t own_clock() {
  return standin::nanoseconds(CLOCK_MONOTONIC);
}

void on_callback(void* /*user*/, CUpti_CallbackDomain /*domain*/, CUpti_CallbackId /*cbid*/,
                 const void* /*data*/) {}

void lend(std::uint8_t** buffer, std::size_t* size, std::size_t* max_records) {
  *buffer = static_cast<std::uint8_t*>(std::malloc(kBufferSize));
  *size = kBufferSize;
  *max_records = 0;
}

void take_back(CUcontext /*context*/, std::uint32_t /*stream*/, std::uint8_t* buffer,
               std::size_t /*size*/, std::size_t used) {
  CUpti_Activity* record = nullptr;
  while (cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS) {
    if (std::ranges::count(kKinds, record->kind) == 0) ++strays;
    if (record->kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) continue;
    const auto& kernel = *reinterpret_cast<const CUpti_ActivityKernel9*>(record);
    // An unfinished kernel has no times. Like Kineto, this drops those outside its session.
    if (kernel.end == 0 || (kernel.start > began && kernel.start < own_clock())) ++kernels;
  }
  std::free(buffer);
}

}  // namespace

#pragma GCC visibility push(default)

/// Older Kineto subscribes on first use and stays subscribed. Newer Kineto never does.
/// Returns the first error.
extern "C" int job_profiler_start(int subscribes) {
  int error = CUPTI_SUCCESS;
  const auto ok = [&](CUptiResult result) {
    error = result;
    return result == CUPTI_SUCCESS;
  };
  static CUpti_SubscriberHandle subscriber = nullptr;
  if (subscribes != 0 && subscriber == nullptr &&
      !ok(cuptiSubscribe(&subscriber, on_callback, nullptr))) {
    return error;
  }
  kernels = strays = 0;
  began = own_clock();

  if (!ok(cuptiSetThreadIdType(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM)) ||
      !ok(cuptiActivityRegisterTimestampCallback(own_clock)) ||
      !ok(cuptiActivityRegisterCallbacks(lend, take_back))) {
    return error;
  }
  for (const CUpti_ActivityKind kind : kKinds) {
    if (!ok(cuptiActivityEnable(kind))) break;
  }
  return error;
}

/// Returns how many kernels it saw, or -1 if it got records that it had not asked for.
extern "C" int job_profiler_stop() {
  for (const CUpti_ActivityKind kind : kKinds) cuptiActivityDisable(kind);
  cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  return strays == 0 ? kernels.load() : -1;
}

#pragma GCC visibility pop
