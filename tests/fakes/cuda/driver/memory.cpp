// Device memory is host memory. Copies and memsets take effect at once, and not on graph replay.
#include <algorithm>
#include <cstring>

#include "tests/fakes/cuda/driver/devices.hpp"
#include "tests/fakes/cuda/driver/streams.hpp"

namespace standin {
namespace {

constexpr std::uint8_t kDevice = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
constexpr std::uint8_t kPageable = CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE;

void* host(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

std::uint64_t duration(std::size_t bytes) {
  return 1000 + (bytes / 50);
}

CUresult copy(CUpti_ActivityMemcpyKind kind, void* target, const void* source, std::size_t bytes,
              CUstream stream, bool wait) {
  finish_writes(stream);
  std::memmove(target, source, bytes);
  const Activity work{.bytes = bytes,
                      .kind = CUPTI_ACTIVITY_KIND_MEMCPY,
                      .copy_kind = kind,
                      .source_kind = kind == CUPTI_ACTIVITY_MEMCPY_KIND_HTOD ? kPageable : kDevice,
                      .target_kind = kind == CUPTI_ACTIVITY_MEMCPY_KIND_DTOH ? kPageable : kDevice};
  return submit(stream, work, duration(bytes), wait);
}

template <typename Value>
CUresult fill(CUdeviceptr target, Value value, std::size_t count, CUstream stream) {
  std::fill_n(static_cast<Value*>(host(target)), count, value);
  const Activity work{.bytes = count * sizeof value,
                      .kind = CUPTI_ACTIVITY_KIND_MEMSET,
                      .target_kind = kDevice,
                      .value = value};
  return submit(stream, work, duration(work.bytes));
}

}  // namespace
}  // namespace standin

using namespace standin;

CUresult cuMemAlloc_v2(CUdeviceptr* address, std::size_t bytes) {
  DRIVER_CALL(cuMemAlloc_v2, { *address = reinterpret_cast<CUdeviceptr>(std::calloc(bytes, 1)); });
}

// Only CUPTI's pool counts as taken.
CUresult cuMemGetInfo_v2(std::size_t* free, std::size_t* total) {
  DRIVER_CALL(cuMemGetInfo_v2, {
    *total = device_at(current_device()).memory;
    *free = *total - (static_cast<std::size_t>(shared().pool_buffers) << 22);
  });
}

CUresult cuMemFree_v2(CUdeviceptr address) {
  DRIVER_CALL(cuMemFree_v2, { std::free(host(address)); });
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr target, const void* source, std::size_t bytes) {
  DRIVER_CALL(cuMemcpyHtoD_v2, {
    return copy(CUPTI_ACTIVITY_MEMCPY_KIND_HTOD, host(target), source, bytes, nullptr, true);
  });
}

CUresult cuMemcpyDtoH_v2(void* target, CUdeviceptr source, std::size_t bytes) {
  DRIVER_CALL(cuMemcpyDtoH_v2, {
    return copy(CUPTI_ACTIVITY_MEMCPY_KIND_DTOH, target, host(source), bytes, nullptr, true);
  });
}

CUresult cuMemcpyDtoD_v2(CUdeviceptr target, CUdeviceptr source, std::size_t bytes) {
  DRIVER_CALL(cuMemcpyDtoD_v2, {
    return copy(CUPTI_ACTIVITY_MEMCPY_KIND_DTOD, host(target), host(source), bytes, nullptr, false);
  });
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr target, const void* source, std::size_t bytes,
                              CUstream stream) {
  DRIVER_CALL(cuMemcpyHtoDAsync_v2, {
    return copy(CUPTI_ACTIVITY_MEMCPY_KIND_HTOD, host(target), source, bytes, stream, false);
  });
}

CUresult cuMemcpyDtoHAsync_v2(void* target, CUdeviceptr source, std::size_t bytes,
                              CUstream stream) {
  DRIVER_CALL(cuMemcpyDtoHAsync_v2, {
    return copy(CUPTI_ACTIVITY_MEMCPY_KIND_DTOH, target, host(source), bytes, stream, false);
  });
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr target, CUdeviceptr source, std::size_t bytes,
                              CUstream stream) {
  DRIVER_CALL(cuMemcpyDtoDAsync_v2, {
    return copy(CUPTI_ACTIVITY_MEMCPY_KIND_DTOD, host(target), host(source), bytes, stream, false);
  });
}

CUresult cuMemcpyPeerAsync(CUdeviceptr target, CUcontext target_context, CUdeviceptr source,
                           CUcontext /*source_context*/, std::size_t bytes, CUstream stream) {
  DRIVER_CALL(cuMemcpyPeerAsync, {
    std::memmove(host(target), host(source), bytes);
    Activity work{.bytes = bytes,
                  .kind = CUPTI_ACTIVITY_KIND_MEMCPY2,
                  .copy_kind = CUPTI_ACTIVITY_MEMCPY_KIND_PTOP,
                  .source_kind = kDevice,
                  .target_kind = kDevice};
    set_target(work, target_context);
    return submit(stream, work, duration(bytes));
  });
}

CUresult cuMemsetD8_v2(CUdeviceptr target, unsigned char value, std::size_t count) {
  DRIVER_CALL(cuMemsetD8_v2, { return fill(target, value, count, nullptr); });
}

CUresult cuMemsetD32_v2(CUdeviceptr target, unsigned value, std::size_t count) {
  DRIVER_CALL(cuMemsetD32_v2, { return fill(target, value, count, nullptr); });
}

CUresult cuMemsetD8Async(CUdeviceptr target, unsigned char value, std::size_t count,
                         CUstream stream) {
  DRIVER_CALL(cuMemsetD8Async, { return fill(target, value, count, stream); });
}

CUresult cuMemsetD32Async(CUdeviceptr target, unsigned value, std::size_t count, CUstream stream) {
  DRIVER_CALL(cuMemsetD32Async, { return fill(target, value, count, stream); });
}
