#include "tools/analysis/ops/device_peaks.hpp"

#include <algorithm>
#include <string>

namespace optap::tools {
namespace {

/// These are from NVIDIA's data sheets, without sparsity. The first row that fits counts.
constexpr DevicePeaks kPeaks[] = {
    {"H200 NVL", 1671, 835, 418, 60, 4800},
    {"H200", 1979, 989, 495, 67, 4800},
    {"H100 NVL", 1671, 835, 418, 60, 3900},
    {"H100 PCIe", 1513, 756, 378, 51, 2000},
    {"H100 80GB HBM3", 1979, 989, 495, 67, 3350},
    {"A100 SXM4 80GB", 0, 312, 156, 19.5, 2039},
    {"A100 80GB PCIe", 0, 312, 156, 19.5, 1935},
    {"A100 SXM4 40GB", 0, 312, 156, 19.5, 1555},
    {"A100 PCIE 40GB", 0, 312, 156, 19.5, 1555},
    {"A100 PG509 200", 0, 312, 156, 19.5, 1555},
    {"A10", 0, 125, 62.5, 0, 600},
    {"L40S", 733, 362, 183, 0, 864},
    {"L4", 242, 121, 60, 0, 300},
    {"T4", 0, 65, 8.1, 0, 320},
    {"V100 SXM2", 0, 125, 15.7, 7.8, 900},
    {"V100 PCIE", 0, 112, 14, 7, 900},
};

/// Returns the name with a space before and after each word.
std::string in_words(std::string_view name) {
  std::string words = ' ' + std::string(name) + ' ';
  std::ranges::replace(words, '-', ' ');
  return words;
}

}  // namespace

double DevicePeaks::flop_rate(const trace::Tensor& operand) const {
  if (operand.dtype.find("omplex") != std::string::npos) return 0;
  const double rates[] = {0, float8, float16, 0, float32, 0, 0, 0, float64};
  return operand.item_size < std::size(rates) ? rates[operand.item_size] * 1e12 : 0;
}

const DevicePeaks* peaks_of(std::span<const trace::GpuDevice> devices) {
  if (devices.empty() ||
      std::ranges::count(devices, devices[0].name, &trace::GpuDevice::name) != std::ssize(devices))
    return nullptr;
  const std::string name = in_words(devices[0].name);
  const auto has = [&](std::string_view words) {
    return name.find(in_words(words)) != std::string::npos;
  };
  const auto* const found = std::ranges::find_if(kPeaks, has, &DevicePeaks::name);
  return found != std::end(kPeaks) && !has("MIG") && !has("GRID") ? found : nullptr;
}

}  // namespace optap::tools
