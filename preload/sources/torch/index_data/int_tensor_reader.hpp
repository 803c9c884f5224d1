#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "preload/sources/torch/abi/views.hpp"

namespace optap::preload::index {

/// Holds the bits of an int64, or of a uint64 for an unsigned dtype.
struct Range {
  std::uint64_t least = 0;
  std::uint64_t greatest = 0;
};

/// Finds where the elements of an integer tensor lie, and reads them.
class IntTensorReader {
 public:
  struct Dimension {
    std::size_t size = 1;
    std::size_t stride = 0;  ///< It counts bytes.
  };

  /// Returns false unless the tensor holds integers, has some, and its storage has them all. So it
  /// fails for meta, fake and freed tensors, and for those that only wrap others.
  bool locate(const TensorView& tensor);

  /// Spans from the first element to the last. It may be a device's memory.
  [[nodiscard]] std::span<const std::byte> extent() const { return {first_, extent_}; }
  /// Goes on with a copy of the `extent`.
  void move_to(const std::byte* copy) { first_ = copy; }

  [[nodiscard]] bool is_unsigned() const { return is_unsigned_; }
  /// Returns the size of all its elements in a row. An expanded view has more than its `extent`.
  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  /// Tells whether the `extent` is that row.
  [[nodiscard]] bool is_row() const { return rank_ == 1 && dimensions_[0].stride == item_size_; }

  /// Writes `bytes`.
  void gather(std::byte* out) const;
  [[nodiscard]] Range range() const;

 private:
  bool add_dimension(std::int64_t size, std::int64_t stride);

  const std::byte* first_ = nullptr;
  std::size_t extent_ = 0;
  std::size_t bytes_ = 0;
  std::size_t item_size_ = 0;
  bool is_unsigned_ = false;
  std::size_t rank_ = 0;
  /// They go outermost first, merged where possible. Each at least doubles `bytes_`, so they fit.
  std::array<Dimension, 64> dimensions_{};
};

enum class Copy : std::uint8_t { done, capturing, failed };

/// Copies memory of a CUDA device as the thread's next op there will see it: after all that is on
/// torch's current stream. It waits for that.
Copy copy_from_device(int device, std::span<const std::byte> source, std::byte* target);

}  // namespace optap::preload::index
