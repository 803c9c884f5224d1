/// This part of the event model is about GPUs.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/trace/collective.hpp"
#include "formats/trace/ids.hpp"
#include "formats/trace/stacks.hpp"
#include "formats/trace/values.hpp"
#include "formats/wire/gpu.hpp"
#include "formats/wire/metadata_records.hpp"

namespace optap::trace {

using wire::GpuDevice;
using wire::GpuKind;
using wire::kNoId;

/// Holds what the profiler that recorded a kernel worked out, as far as it tells.
struct ImportedFigures {
  std::optional<double> blocks_per_multiprocessor;
  std::optional<double> warps_per_multiprocessor;
  std::optional<double> occupancy_percent;
  bool operator==(const ImportedFigures&) const = default;
};

/// Holds all that repeats about a GPU activity. A kernel's name is mangled.
struct GpuShape : wire::GpuShape {
  std::string name;
  /// It is set if it is from another tool's trace. Then `local` is unknown and `dynamic_shared`
  /// includes the static. These may be unknown too: the context and the shared memory (`kNoId`);
  /// the variant, bytes, grid, block, cluster and registers (0).
  std::optional<ImportedFigures> imported;

  /// Returns whether it is a kernel that moves data between ranks.
  [[nodiscard]] bool communicates() const {
    return kind == GpuKind::kernel && find_comm_kernel(name) != nullptr;
  }
  /// Returns one of its figures, unless that is the 0 which stands for unknown.
  template <class Figure>
  [[nodiscard]] std::optional<Figure> known(const Figure& figure) const {
    return imported && figure == Figure{} ? std::nullopt : std::optional(figure);
  }
  /// Returns the static and the dynamic shared memory together, if they are known.
  [[nodiscard]] std::optional<std::uint64_t> shared_bytes() const {
    if (imported && dynamic_shared == kNoId) return std::nullopt;
    return std::uint64_t{static_shared} + dynamic_shared;
  }

  bool operator==(const GpuShape&) const = default;
};
using GpuShapePtr = std::shared_ptr<const GpuShape>;

inline double volume(const wire::Dimensions& size) {
  return static_cast<double>(size[0]) * size[1] * size[2];
}

struct Occupancy {
  double theoretical = 0;  ///< This share of a multiprocessor's warps can be resident.
  double expected = 0;     ///< It is lower if the grid is too small to fill the device.
  std::uint32_t resident_blocks = 0;
  double blocks_per_multiprocessor = 0;  ///< This and the next are of the whole grid.
  double warps_per_multiprocessor = 0;
  /// It holds any of "warps", "registers", "shared memory", "blocks" and "barriers".
  std::vector<std::string_view> limited_by;
};

/// Holds what is worked out about a kernel, beyond its shape.
struct KernelFacts {
  std::string name;                    ///< It is demangled.
  std::optional<Occupancy> occupancy;  ///< It is absent if the device is not known.
  /// These are the file names of the cubins that fit it. More than one leaves its origin open.
  std::vector<std::string> cubins;
  std::optional<std::uint32_t> stack_bytes;  ///< It is known if those cubins agree.
  /// These generated files define a kernel of its name, or its launch named one of them.
  std::vector<std::string> sources;
  bool multiplies = false;  ///< By its name, it is a matrix product, a convolution or attention.
};

/// Describes the CUDA call that started an activity.
struct GpuLaunch {
  std::int32_t tid = 0;
  Time begin{};
  bool first = false;  ///< No earlier activity led back to it. A graph launch starts many.
};

/// Says where the event that is waited for was recorded.
struct EventRecord {
  std::uint32_t stream = kNoId;
  std::uint64_t correlation = 0;
};

/// Describes the op that was captured into a node of a CUDA graph.
struct CapturedOp {
  std::uint64_t node = 0;  ///< It is the id that the node had then, which its copies do not have.
  OpId op = OpId::none;
  OperatorPtr what;
  Cause cause;
};

/// Describes work or a wait on a device, or a CUDA call on the host.
struct GpuActivity {
  const GpuShapePtr& shape;
  const KernelFacts* kernel = nullptr;
  std::uint32_t device = kNoId;
  Time begin{};
  Time end{};
  std::uint64_t correlation = 0;           ///< Only it and its call have this in a run.
  OpId op = OpId::none;                    ///< It was the innermost open op at the call.
  const Cause* cause = nullptr;            ///< It is that op's.
  const Collective* collective = nullptr;  ///< The call of this one launched it.
  std::uint64_t amount = 0;                ///< It is bytes, or the id of an event.
  std::uint64_t graph_node = 0;
  const CapturedOp* captured = nullptr;  ///< A graph's work has it, if the capture was recorded.
  std::optional<GpuLaunch> launch;
  std::optional<EventRecord> awaited;
  /// If a callback tied a call to its op, this says whether its times alone lead to the same op.
  std::optional<bool> times_agree;

  /// Returns when the host asked for it, as far as is known.
  [[nodiscard]] Time called() const { return launch ? launch->begin : begin; }
  /// Returns its name, demangled if it is a kernel.
  [[nodiscard]] const std::string& name() const {
    return kernel != nullptr ? kernel->name : shape->name;
  }
  /// These three say what to charge it to. For a graph's work that is the captured op.
  [[nodiscard]] OpId charged_op() const { return captured != nullptr ? captured->op : op; }
  [[nodiscard]] const Cause* charged_cause() const {
    return captured != nullptr ? &captured->cause : cause;
  }
  [[nodiscard]] const Stack& blamed() const {
    return charged_cause() != nullptr ? charged_cause()->blamed() : kNoStack;
  }
};

/// Reaches from the first to the last of the work that a user range or a step put on one stream.
struct GpuRange {
  OpId op = OpId::none;
  OperatorPtr what;
  bool inferred = false;
  std::uint32_t device = 0;
  std::uint32_t stream = 0;
  Time begin{};
  Time end{};
  Time first_call{};  ///< These two are on the host.
  Time last_call{};
};

/// Describes a file that the capture kept, or one that such a file holds.
struct Resource {
  std::string_view name;
  std::string_view bytes;
};

}  // namespace optap::trace
