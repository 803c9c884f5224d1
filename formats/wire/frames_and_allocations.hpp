/// Rings, captures and events all hold these fixed parts of stack frames and allocations.
#pragma once

#include <cstdint>

namespace optap::wire {

enum class FrameKind : std::uint32_t {
  python,
  builtin,  ///< Python called this function in C.
  script,   ///< TorchScript runs it.
  native,
  cut,  ///< It stands for the outer frames of a stack that was too deep.
};
inline constexpr std::uint32_t kFrameKinds = 5;

/// Of each kind, a stack keeps this many frames.
inline constexpr std::uint32_t kKeptFrames = 256;
/// No stack is deeper.
inline constexpr std::uint32_t kMaxStackDepth = 4 * kKeptFrames;

struct FrameNumbers {
  std::uint64_t address = 0;  ///< A native frame calls from this address of its object's file.
  FrameKind kind{};
  std::uint32_t line = 0;  ///< It is 0 if unknown.
  std::uint32_t first_line = 0;
  std::uint32_t module = 0;  ///< The frame calls this nn.Module of its process, if not 0.

  bool operator==(const FrameNumbers&) const = default;
};

struct MemoryChange {
  std::uint64_t address = 0;
  /// It is negative for a free. The CPU's allocator knows no size at a free, and gives 0.
  std::int64_t bytes = 0;
  std::uint64_t allocated = 0;  ///< This and the next are the device's totals, or 0 on the CPU.
  std::uint64_t reserved = 0;
  std::int8_t device_type = 0;
  std::int8_t device_index = -1;

  bool operator==(const MemoryChange&) const = default;
};

}  // namespace optap::wire
