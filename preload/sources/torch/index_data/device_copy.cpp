#include "preload/sources/torch/index_data/device_copy.hpp"

#include <cuda.h>

#include <array>
#include <atomic>

#include "preload/base/errno_guard.hpp"
#include "preload/base/symbol_loader.hpp"

namespace optap::preload::index {
namespace {

/// These are found at the first tensor on a GPU, by when the job has loaded both libraries.
struct Functions {
  Functions() {
    Symbols driver = Symbols::of_loaded("libcuda.so.1");
    driver.require(device, "cuDeviceGet");
    driver.require(retain_context, "cuDevicePrimaryCtxRetain");
    driver.require(get_context, "cuCtxGetCurrent");
    driver.require(set_context, "cuCtxSetCurrent");
    driver.require(is_capturing, "cuStreamIsCapturing");
    driver.require(exchange_capture_mode, "cuThreadExchangeStreamCaptureMode");
    driver.require(copy, "cuMemcpyDtoHAsync_v2");
    driver.require(synchronize, "cuStreamSynchronize");

    // Torch's own calls would go to one in the global scope, where a C++ program has it.
    constexpr const char* kCurrentStream = "aoti_torch_get_current_cuda_stream";
    are_there = driver.missing() == nullptr &&
                (Symbols::global().find(current_stream, kCurrentStream) ||
                 Symbols::of_loaded("libtorch_cuda.so").find(current_stream, kCurrentStream));
  }

  bool are_there = false;
  decltype(&cuDeviceGet) device = nullptr;
  decltype(&cuDevicePrimaryCtxRetain) retain_context = nullptr;
  decltype(&cuCtxGetCurrent) get_context = nullptr;
  decltype(&cuCtxSetCurrent) set_context = nullptr;
  decltype(&cuStreamIsCapturing) is_capturing = nullptr;
  decltype(&cuThreadExchangeStreamCaptureMode) exchange_capture_mode = nullptr;
  decltype(&cuMemcpyDtoHAsync_v2) copy = nullptr;
  decltype(&cuStreamSynchronize) synchronize = nullptr;
  std::int32_t (*current_stream)(std::int32_t device, CUstream* stream) = nullptr;
};

/// Returns the context that torch uses, or null. It exists already, since the device holds a
/// tensor.
CUcontext context_of(const Functions& cuda, int ordinal) {
  static constinit std::array<std::atomic<CUcontext>, INT8_MAX + 1> known{};
  std::atomic<CUcontext>& slot = known[static_cast<std::size_t>(ordinal)];
  CUcontext context = slot;
  CUdevice device = 0;
  if (context == nullptr && cuda.device(&device, ordinal) == CUDA_SUCCESS &&
      cuda.retain_context(&context, device) == CUDA_SUCCESS) {
    slot = context;
  }
  return context;
}

Copy copy_on(const Functions& cuda, CUstream stream, std::span<const std::byte> source,
             std::byte* target) {
  CUstreamCaptureStatus status{};
  const CUresult asked = cuda.is_capturing(stream, &status);
  if (asked == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) return Copy::capturing;
  if (asked != CUDA_SUCCESS) return Copy::failed;
  if (status != CU_STREAM_CAPTURE_STATUS_NONE) return Copy::capturing;

  // In any other mode a wait would break a capture on another stream, even another thread's.
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  if (cuda.exchange_capture_mode(&mode) != CUDA_SUCCESS) return Copy::failed;
  const bool done = cuda.copy(target, reinterpret_cast<CUdeviceptr>(source.data()), source.size(),
                              stream) == CUDA_SUCCESS &&
                    cuda.synchronize(stream) == CUDA_SUCCESS;
  cuda.exchange_capture_mode(&mode);
  return done ? Copy::done : Copy::failed;
}

}  // namespace

// Callbacks run before the op has made its device the current one.
Copy copy_from_device(int device, std::span<const std::byte> source, std::byte* target) {
  const ErrnoGuard keep_errno;
  static const Functions cuda;
  CUcontext before = nullptr;
  if (!cuda.are_there || device < 0 || cuda.get_context(&before) != CUDA_SUCCESS)
    return Copy::failed;
  CUcontext context = context_of(cuda, device);
  if (context == nullptr || (context != before && cuda.set_context(context) != CUDA_SUCCESS))
    return Copy::failed;
  CUstream stream = nullptr;
  const Copy outcome = cuda.current_stream(device, &stream) == 0
                           ? copy_on(cuda, stream, source, target)
                           : Copy::failed;
  if (context != before) cuda.set_context(before);
  return outcome;
}

}  // namespace optap::preload::index
