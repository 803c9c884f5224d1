#pragma once

#include <span>
#include <string_view>

#include "formats/trace/gpu.hpp"

namespace optap::tools {

/// Holds the highest rates that its maker gives for a GPU: of dense matrix products in TFLOP/s by
/// the size of their elements, and of its memory in GB/s. A rate is 0 where it has no such type.
struct DevicePeaks {
  std::string_view name;  ///< The device's name has these words.
  double float8 = 0;
  double float16 = 0;
  /// Where there is TF32, it is that rate, since a trace does not say whether torch may use it.
  double float32 = 0;
  double float64 = 0;
  double bandwidth = 0;

  /// Returns FLOP/s for products of such tensors, or 0.
  [[nodiscard]] double flop_rate(const trace::Tensor& operand) const;
  [[nodiscard]] double byte_rate() const { return bandwidth * 1e9; }
};

/// Returns null unless all devices are whole GPUs of one model that is known.
const DevicePeaks* peaks_of(std::span<const trace::GpuDevice> devices);

}  // namespace optap::tools
