#include "preload/sources/torch/index_data/int_tensor_reader.hpp"

#include <cuda.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <limits>
#include <type_traits>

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

using Dimension = IntTensorReader::Dimension;

template <class Integer>
Integer load(const std::byte* address) {
  Integer value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

/// Calls `visit` with a zero of the type that has this size.
template <class Visit>
auto with_unsigned(std::size_t size, const Visit& visit) {
  if (size == 1) return visit(std::uint8_t{});
  if (size == 2) return visit(std::uint16_t{});
  return size == 4 ? visit(std::uint32_t{}) : visit(std::uint64_t{});
}

template <class Integer>
std::byte* gather_from(const std::byte* first, std::span<const Dimension> dimensions,
                       std::byte* out) {
  const auto [size, stride] = dimensions.front();
  if (dimensions.size() > 1) {
    for (std::size_t index = 0; index < size; ++index)
      out = gather_from<Integer>(first + (index * stride), dimensions.subspan(1), out);
    return out;
  }
  for (std::size_t index = 0; index < size; ++index, out += sizeof(Integer))
    std::memcpy(out, first + (index * stride), sizeof(Integer));
  return out;
}

template <class Integer>
struct Bounds {
  Integer least = std::numeric_limits<Integer>::max();
  Integer greatest = std::numeric_limits<Integer>::min();

  [[nodiscard]] Bounds with(const std::byte* first, std::span<const Dimension> dimensions) const {
    const std::size_t stride = dimensions.front().stride;
    const std::size_t size = stride == 0 ? 1 : dimensions.front().size;
    Bounds wider = *this;
    if (dimensions.size() > 1) {
      for (std::size_t index = 0; index < size; ++index)
        wider = wider.with(first + (index * stride), dimensions.subspan(1));
      return wider;
    }
    for (std::size_t index = 0; index < size; ++index) {
      const auto value = load<Integer>(first + (index * stride));
      wider.least = std::min(wider.least, value);
      wider.greatest = std::max(wider.greatest, value);
    }
    return wider;
  }
};

template <class Integer>
Range range_of(const std::byte* first, std::span<const Dimension> dimensions) {
  const Bounds<Integer> bounds = Bounds<Integer>().with(first, dimensions);
  return {static_cast<std::uint64_t>(bounds.least), static_cast<std::uint64_t>(bounds.greatest)};
}

}  // namespace

bool IntTensorReader::locate(const TensorView& tensor) {
  const fixed::IntegerDtype* const dtype = tensor.integer_dtype();
  if (dtype == nullptr || tensor.absent() != 0) return false;
  const StorageView storage = tensor.storage();
  if (storage.data() == nullptr || tensor.device().type == fixed::kMetaDevice) return false;

  extent_ = bytes_ = item_size_ = dtype->size;
  is_unsigned_ = dtype->is_unsigned;
  rank_ = 0;
  for (std::size_t index = 0; index < tensor.rank(); ++index) {
    if (!add_dimension(tensor.size(index), tensor.stride(index))) return false;
  }
  if (rank_ == 0) dimensions_[rank_++] = {1, item_size_};

  // A storage can be resized under its views, as FSDP does to free one.
  std::size_t skipped = 0;
  if (__builtin_mul_overflow(tensor.offset(), item_size_, &skipped) || skipped > storage.bytes() ||
      extent_ > storage.bytes() - skipped) {
    return false;
  }
  first_ = storage.data() + skipped;
  return true;
}

// The products are exact, so a negative factor overflows too.
bool IntTensorReader::add_dimension(std::int64_t size, std::int64_t stride) {
  if (size <= 1) return size == 1;
  Dimension inner{.size = static_cast<std::size_t>(size)};
  std::size_t reach = 0;
  if (__builtin_mul_overflow(stride, item_size_, &inner.stride) ||
      __builtin_mul_overflow(inner.stride, inner.size - 1, &reach) ||
      __builtin_add_overflow(extent_, reach, &extent_) ||
      __builtin_mul_overflow(bytes_, inner.size, &bytes_)) {
    return false;
  }
  if (rank_ > 0 && dimensions_[rank_ - 1].stride == reach + inner.stride)
    inner.size *= dimensions_[--rank_].size;
  dimensions_[rank_++] = inner;
  return true;
}

void IntTensorReader::gather(std::byte* out) const {
  with_unsigned(item_size_, [&]<class Integer>(Integer) {
    return gather_from<Integer>(first_, {dimensions_.data(), rank_}, out);
  });
}

Range IntTensorReader::range() const {
  const std::span dimensions(dimensions_.data(), rank_);
  return with_unsigned(item_size_, [&]<class Integer>(Integer) {
    return is_unsigned_ ? range_of<Integer>(first_, dimensions)
                        : range_of<std::make_signed_t<Integer>>(first_, dimensions);
  });
}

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
