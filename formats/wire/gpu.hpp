/// A record of GPU activity is split into what repeats and what does not. Rings, captures and
/// events all hold these two, so changing either changes the capture format.
#pragma once

#include <array>
#include <cstdint>

namespace optap::wire {

enum class GpuKind : std::uint32_t {
  kernel,
  copy,
  memset,
  sync,        ///< It waits for a stream or a context.
  event_wait,  ///< The host or a stream waits for an event.
  event_record,
  runtime_call,
  driver_call,
};
inline constexpr std::size_t kGpuKinds = 8;

/// A field that the record does not have holds this.
inline constexpr std::uint32_t kNoId = UINT32_MAX;

using Dimensions = std::array<std::uint32_t, 3>;

struct GpuShape {
  GpuKind kind{};
  /// With the kind, it settles the name of all but kernels. For a call it is CUPTI's callback id.
  std::uint32_t variant = 0;
  std::uint32_t thread = 0;  ///< This tid made the call.
  std::uint32_t device = kNoId;
  std::uint32_t context = 0;
  std::uint32_t stream = kNoId;
  std::uint32_t graph = 0;
  std::uint32_t from_device = kNoId;  ///< A copy between peers has this and the next.
  std::uint32_t to_device = kNoId;
  Dimensions grid{};
  Dimensions block{};
  Dimensions cluster{};
  std::uint32_t registers = 0;
  std::uint32_t static_shared = 0;
  std::uint32_t dynamic_shared = 0;
  std::uint32_t local = 0;  ///< Each thread has so many bytes.

  [[nodiscard]] bool is_call() const { return kind >= GpuKind::runtime_call; }
  /// Returns whether it keeps a device busy.
  [[nodiscard]] bool is_work() const { return kind <= GpuKind::memset; }
  bool operator==(const GpuShape&) const = default;
};
static_assert(sizeof(GpuShape) == 88);

struct GpuInstance {
  std::uint64_t begin = 0;  ///< This is on CUPTI's clock. An event record has no times.
  std::uint64_t end = 0;
  std::uint64_t amount = 0;  ///< It counts bytes, or is the id of an event.
  std::uint64_t graph_node = 0;
  std::uint32_t correlation = 0;

  bool operator==(const GpuInstance&) const = default;
};

}  // namespace optap::wire
