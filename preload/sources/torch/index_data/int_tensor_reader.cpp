#include "preload/sources/torch/index_data/int_tensor_reader.hpp"

#include <algorithm>
#include <cstring>
#include <limits>
#include <type_traits>

namespace optap::preload::index {
namespace {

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

}  // namespace optap::preload::index
