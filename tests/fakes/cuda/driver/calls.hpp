// Every entry point of the driver goes through these functions.
#pragma once

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop
#include <cupti.h>

#include "tests/fakes/cuda/driver/settings.hpp"

namespace standin {

/// Aborts inside an injection library's initialisation or a CUPTI callback.
void forbid_in_callbacks(const char* function);
bool initialized();

/// A call made inside another shares its correlation id.
void enter(CUpti_CallbackDomain domain, std::uint32_t cbid, const void* graph);
void leave(CUresult result);

/// Reports an activity of the thread's current call.
void report(Activity activity);

template <typename Body>
CUresult driver_call(const char* function, std::uint32_t cbid, Body body,
                     const void* graph = nullptr) {
  forbid_in_callbacks(function);
  if (!initialized()) return CUDA_ERROR_NOT_INITIALIZED;
  enter(CUPTI_CB_DOMAIN_DRIVER_API, cbid, graph);
  CUresult result = CUDA_SUCCESS;
  if (shared().fails(function)) {
    result = CUDA_ERROR_UNKNOWN;
  } else if constexpr (std::is_void_v<decltype(body())>) {
    body();
  } else {
    result = body();
  }
  leave(result);
  return result;
}

}  // namespace standin

/// Wraps the body of the entry point `name`, which returns a CUresult, or nothing for success.
#define DRIVER_CALL(name, ...) \
  return standin::driver_call(#name, CUPTI_DRIVER_TRACE_CBID_##name, [&] __VA_ARGS__)
