#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "formats/base/pointer_cache.hpp"
#include "formats/trace/events.hpp"
#include "tools/analysis/ops/device_peaks.hpp"
#include "tools/analysis/ops/flop_counter.hpp"
#include "tools/analysis/ops/op_classifier.hpp"

namespace optap::tools {

/// Lists the tensors among the inputs, as in "float[2, 3], (long int[4])".
std::string shapes_text(const trace::Signature& inputs);

/// Describes the floating-point work of one op. A figure is 0 where it is not known.
struct OpWork {
  double flops = 0;
  double bytes = 0;
  double seconds_at_peak = 0;  ///< Its GPU would need so long for the FLOPs at its highest rate.
};

/// Adds up floating-point work. Only work whose time is known counts towards the rate.
struct FlopTotal {
  struct Timed {
    double flops = 0;
    trace::Time time{};
  };

  double flops = 0;
  double bytes = 0;
  double flops_with_bytes = 0;
  Timed on_host;
  Timed on_gpu;

  void add(const OpWork& work);
  /// Returns FLOPs for each byte.
  [[nodiscard]] std::optional<double> intensity() const;
  /// Returns FLOP/s: those of the GPU, if it did any of the work.
  [[nodiscard]] std::optional<double> rate() const;
};

struct OpTotal : FlopTotal {
  std::string name;
  std::size_t number = 0;  ///< Names are numbered from 0 as they turn up.
  std::uint64_t calls = 0;
  trace::Time self{};
  trace::Time gpu{};  ///< It counts only work that the op launched itself.
};

/// An op with a formula has the time of the ops inside it, and those have no rows.
struct ShapeTotal : FlopTotal {
  std::string name;
  std::string inputs;  ///< It lists the tensors, as in "float[8, 64], float[64, 32]".
  std::uint64_t calls = 0;
  trace::Time host{};
  trace::Time gpu{};
  // These two are the highest rates of the GPU that it ran on, or 0.
  double peak_flop_rate = 0;
  double peak_byte_rate = 0;
  bool may_skip_work = false;  ///< Its rate is then no measure of the device.

  /// Returns the FLOP/s that the GPU allows at this intensity.
  [[nodiscard]] std::optional<double> roof() const;
  [[nodiscard]] bool is_bound_by_memory() const { return roof() < peak_flop_rate; }
};

struct OpRanking {
  std::vector<OpTotal> top;
  trace::Time all_self{};
};

struct OpRows {
  OpTotal* op = nullptr;
  ShapeTotal* shape = nullptr;  ///< It is null if the op has no tensor.
  bool on_host = false;         ///< Its tensors are not on a device.
};

/// Adds up time by name, and by name and shapes, over all processes. An operator that re-enters
/// itself is one call, with the shapes that it was first given.
class OpTotals {
 public:
  /// For a run with GPU work it remembers recent ops, to charge that work to.
  explicit OpTotals(bool has_gpu) : has_gpu_(has_gpu) {}

  /// The work of an op that was captured into a CUDA graph counts with each replay, and only then.
  struct Counted {
    const OpTotal* total = nullptr;  ///< This is the op's row.
    OpWork work;
    bool has_flops = false;  ///< This says of GPU work that those of its op are known.
  };

  /// `peaks` may be null.
  void on_process(const DevicePeaks* peaks);
  Counted add(const trace::Op& op, const OpClass& op_class);
  /// Returns the row of the op that the work is charged to, if that is known.
  Counted add(const trace::GpuActivity& work);
  /// Returns the class of a recent op in a run with GPU work, or else null.
  const OpClass* class_of(trace::OpId op);

  [[nodiscard]] OpRanking ranking(std::size_t count) const;
  [[nodiscard]] std::vector<ShapeTotal> shapes(std::size_t count) const;

 private:
  struct Launcher {
    trace::OpId id = trace::OpId::none;
    trace::OpId parent = trace::OpId::none;
    OpRows rows;
    OpWork work;
    OpClass op_class;
    bool is_timed = false;
    std::uint64_t first_node = 0;  ///< If it was captured, this node of its stands for a replay.
  };

  OpRows rows_of(const trace::Op& op, const OpClass& op_class);
  OpTotal& row_named(std::string_view name);
  OpRows rows_for(const trace::Call& call);
  OpWork work_of(const trace::Op& op, Formula formula, double flops, const OpRows& rows) const;
  void remember(const Launcher& launcher, bool is_captured);
  Launcher* launcher(trace::OpId id);

  bool has_gpu_;
  const DevicePeaks* peaks_ = nullptr;
  FlopCounter flops_;
  std::map<std::string, OpTotal, std::less<>> by_name_;
  std::map<std::pair<std::string, std::string>, ShapeTotal> by_shape_;
  trace::PointerCache<trace::Call, OpRows> by_call_;
  std::vector<Launcher> launchers_;  ///< The low bits of an op's id are its index.
  tsl::robin_map<trace::OpId, Launcher> captured_;
};

}  // namespace optap::tools
