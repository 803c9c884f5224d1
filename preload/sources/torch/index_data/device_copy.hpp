#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace optap::preload::index {

enum class Copy : std::uint8_t { done, capturing, failed };

/// Copies memory of a CUDA device as the thread's next op there will see it: after all that is on
/// torch's current stream. It waits for that.
Copy copy_from_device(int device, std::span<const std::byte> source, std::byte* target);

}  // namespace optap::preload::index
