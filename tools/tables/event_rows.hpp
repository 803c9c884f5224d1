#pragma once

#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "formats/base/pointer_cache.hpp"
#include "tools/analysis/ops/op_classifier.hpp"
#include "tools/analysis/steps/step_times.hpp"
#include "tools/analysis/totals/op_totals.hpp"
#include "tools/processor/distributed/collective_matcher.hpp"
#include "tools/tables/tables.hpp"

namespace optap::tools {

/// Returns what torch's `is_contiguous()` would, if the sizes and strides are known.
std::optional<bool> is_contiguous(const trace::Tensor& tensor);

/// Makes the rows of one rank's events. Ops come through `add_op`, once the analysis has classified
/// them. The thread that reads the rank owns it.
class EventRows final
    : public trace::Ignoring<trace::Thread, trace::Op, trace::Gap, trace::FrameSpan,
                             trace::GpuRange, trace::Resource, trace::RunEnd> {
 public:
  EventRows(Tables& tables, StepTimes steps, std::uint32_t rank, trace::Time unix_offset);

  void add_op(const trace::Op& op, const OpClass& op_class, const OpWork& work);

  void on_process(const trace::Process& process) override;
  void on_allocation(const trace::Allocation& allocation) override;
  void on_track_event(const trace::TrackEvent& event) override;
  void on_sample(const trace::ThreadSample& sample) override;
  void on_stall(const trace::Stall& stall) override;
  void on_gpu_activity(const trace::GpuActivity& activity) override;
  void on_process_end() override;

 private:
  struct TensorRow {
    const trace::Tensor* tensor = nullptr;
    std::size_t argument = 0;
    std::optional<std::size_t> element;
    arrow::TextId dtype = arrow::TextId::null;
    arrow::TextId device = arrow::TextId::null;
    std::optional<bool> is_contiguous;
    std::optional<std::int64_t> bytes;
  };
  using TensorRows = std::vector<TensorRow>;

  struct CallRow {
    arrow::TextId name;
    TensorRows inputs;
  };

  struct OpenCollective {
    Participant part;
    trace::CollectiveKind kind{};
    std::string group;
    std::uint64_t group_size = 0;
    std::optional<std::uint32_t> peer;
    std::string dtype;
    std::optional<std::uint64_t> bytes;
    std::optional<std::uint64_t> match;
  };

  [[gnu::always_inline]] inline void add_step(arrow::Int64& column, trace::Time time,
                                              std::int32_t tid = 0) const;
  const tables::Origin& origin_of(const trace::Stack& stack);
  tables::Origin add_stack(const trace::Stack& stack);
  TensorRows tensors_of(const trace::Signature& signature);
  void add_tensors(trace::OpId op, const TensorRows& rows, bool are_outputs);
  void add_work(tables::GpuWork& table, const trace::GpuActivity& work);
  template <class Interval>
  void add_interval(tables::ThreadIntervals& table, const Interval& interval);
  void add_piece(const trace::Collective& collective, const Participant& piece);
  void close_oldest_collective();
  /// Starts the texts and the caches afresh, once they take much memory.
  void limit_memory();

  Tables& tables_;
  StepTimes steps_;
  StepIndex step_index_{steps_};
  std::uint32_t rank_;
  trace::Time unix_offset_;
  std::int32_t pid_ = 0;
  const trace::SourceMap* sources_ = nullptr;

  trace::PointerCache<trace::Call, CallRow> calls_;
  trace::PointerCache<trace::Signature, TensorRows> results_;
  trace::PointerCache<trace::GpuShape, bool> communicates_;
  trace::PointerCache<trace::Frame, tables::Origin> origins_{1 << 14};
  /// Each segment has frames of its own, so equal stacks are found by their hash.
  std::unordered_map<std::uint64_t, tables::Origin> by_hash_;
  std::int32_t last_stack_id_ = 0;

  std::map<trace::OpId, OpenCollective> collectives_;
  trace::OpId last_closed_call_ = trace::OpId::none;
};

}  // namespace optap::tools
