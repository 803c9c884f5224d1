/// The fixed parts of stack frames and allocations. Rings, captures and events all hold these.
#pragma once

#include <cstdint>

namespace optap::wire {

enum class FrameKind : std::uint32_t {
  python,
  builtin,  ///< A function in C that Python called.
  script,   ///< TorchScript.
  native,
  cut,  ///< Stands for the outer frames of a stack that was too deep.
};
inline constexpr std::uint32_t kFrameKinds = 5;

/// Of each kind, a stack keeps this many frames.
inline constexpr std::uint32_t kKeptFrames = 256;
/// No stack is deeper.
inline constexpr std::uint32_t kMaxStackDepth = 4 * kKeptFrames;

struct FrameNumbers {
  std::uint64_t address = 0;  ///< Of a native frame's call, as its object's own file counts.
  FrameKind kind{};
  std::uint32_t line = 0;  ///< 0 if unknown.
  std::uint32_t first_line = 0;
  std::uint32_t module = 0;  ///< The nn.Module that this frame calls, or 0. Unique in a process.

  bool operator==(const FrameNumbers&) const = default;
};

struct MemoryChange {
  std::uint64_t address = 0;
  /// Negative for a free. The CPU's allocator knows no size at a free, and gives 0.
  std::int64_t bytes = 0;
  std::uint64_t allocated = 0;  ///< This and the next are the device's totals, or 0 on the CPU.
  std::uint64_t reserved = 0;
  std::int8_t device_type = 0;
  std::int8_t device_index = -1;

  bool operator==(const MemoryChange&) const = default;
};

}  // namespace optap::wire
