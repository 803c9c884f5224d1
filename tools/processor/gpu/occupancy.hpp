#pragma once

#include <cstdint>
#include <optional>

#include "formats/trace/gpu.hpp"

namespace optap::tools {

/// Asks NVIDIA's own calculator. Returns nothing for a device that it does not know, and for a
/// kernel whose resources are unknown.
std::optional<trace::Occupancy> occupancy_of(const trace::GpuShape& kernel,
                                             const trace::GpuDevice& device,
                                             std::uint32_t barriers);

}  // namespace optap::tools
