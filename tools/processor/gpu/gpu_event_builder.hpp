#pragma once

#include <tsl/robin_map.h>

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <tuple>

#include "collector/scan/gpu_clock.hpp"
#include "collector/scan/run_stats.hpp"
#include "tools/processor/gpu/gpu_ranges.hpp"
#include "tools/processor/gpu/graph_nodes.hpp"
#include "tools/processor/gpu/kernel_catalog.hpp"
#include "tools/processor/gpu/launch_context.hpp"

namespace optap::tools {

/// Turns the GPU records of one process into events, each tied to its call and its op.
///
/// A record may come before the call that started it, so all wait in a queue before they are
/// emitted. The process's EventBuilder owns this, and uses it on one thread.
class GpuEventBuilder {
 public:
  /// `last_correlation` is the highest of the run so far.
  GpuEventBuilder(const collector::RunStats& run, const collector::ProcessStats& process,
                  std::uint64_t& last_correlation, trace::EventSink& sink);

  /// EventBuilder keeps these up to date.
  LaunchContexts& launch_contexts() { return contexts_; }
  GraphNodes& graph_nodes() { return graph_nodes_; }

  void on_metadata(const wire::MetadataRecord& metadata);
  void on_launch(const capture::Launch& launch);
  void on_activity(const capture::GpuActivity& activity);
  /// Records are missing here.
  void on_loss() { event_records_.clear(); }
  void finish();

 private:
  /// Holds what is known under one correlation id.
  struct Correlation {
    LaunchContext context;
    bool is_exact = false;  ///< The context comes from a launch callback.
    std::optional<bool> times_agree;
    /// This is the outermost call: a runtime call and the driver calls inside it share their id.
    std::optional<trace::GpuLaunch> call;
    bool launches_graph = false;
    std::tuple<bool, bool, std::uint64_t> call_rank;
    std::uint64_t call_number = 0;
  };

  struct PendingRecord {
    trace::GpuShapePtr shape;
    wire::GpuInstance instance;
    std::uint64_t correlation = 0;
    std::uint64_t number = 0;
    trace::Time arrival{};
  };

  using EventKey =
      /// The parts are a context, an event and a correlation id.
      std::tuple<std::uint32_t, std::uint64_t, std::uint64_t>;

  std::uint64_t unwrap(std::uint32_t correlation);
  /// Makes up an id for a record whose own is unknown, so that it is tied to no call and no op.
  std::uint64_t unique_correlation();
  Correlation& entry_of(std::uint64_t correlation);
  void add_call(const PendingRecord& call);
  void add_event_record(const PendingRecord& record);
  [[nodiscard]] std::optional<trace::EventRecord> awaited_by(const PendingRecord& wait) const;
  void emit_oldest();

  const collector::ProcessStats& process_;
  trace::EventSink& sink_;
  std::uint64_t& last_correlation_;
  std::uint64_t first_correlation_;
  std::optional<std::int64_t> highest_unwrapped_;
  collector::GpuClock clock_;
  LaunchContexts contexts_;
  GraphNodes graph_nodes_;
  GpuRanges ranges_;
  KernelCatalog kernels_;
  std::deque<PendingRecord> pending_;
  std::uint64_t records_seen_ = 0;
  std::uint64_t unknown_correlations_ = 0;
  tsl::robin_map<std::uint64_t, Correlation> correlations_;
  std::deque<std::uint64_t> correlation_order_;
  std::map<EventKey, std::uint32_t> event_records_;  ///< Each value is a stream.
  std::deque<EventKey> event_order_;
};

}  // namespace optap::tools
