#pragma once

#include <array>
#include <cstdint>
#include <set>
#include <vector>

#include "collector/scan/run_stats.hpp"
#include "formats/trace/event_sink.hpp"

namespace optap::tools {

/// Returns the index of the process in `stats.processes`.
std::size_t index_of(const collector::RunStats& stats, const trace::Process& process);

struct ProcessCounts {
  std::uint64_t ops = 0;
  std::uint64_t unfinished_ops = 0;
  std::uint64_t threads = 0;
  std::array<std::uint64_t, wire::kGpuKinds> gpu{};

  [[nodiscard]] std::uint64_t of(wire::GpuKind kind) const {
    return gpu[static_cast<std::size_t>(kind)];
  }
};

/// Says how much a run holds, in all or in some of its steps.
struct EventCounts {
  std::vector<ProcessCounts> processes;  ///< They match `RunStats::processes`.

  static EventCounts of_whole(const collector::RunStats& stats);

  [[nodiscard]] ProcessCounts total() const;
  /// Counts the processes that have an op or a GPU record.
  [[nodiscard]] std::uint64_t active_processes() const;
};

class EventCounter final
    : public trace::Ignoring<trace::Thread, trace::Gap, trace::FrameSpan, trace::Allocation,
                             trace::TrackEvent, trace::GpuRange, trace::Resource, trace::ProcessEnd,
                             trace::RunEnd> {
 public:
  explicit EventCounter(const collector::RunStats& stats)
      : stats_(stats), counts_{std::vector<ProcessCounts>(stats.processes.size())} {}

  void on_process(const trace::Process& process) override;
  void on_op(const trace::Op& op) override;
  void on_gpu_activity(const trace::GpuActivity& activity) override;

  [[nodiscard]] const EventCounts& counts() const { return counts_; }

 private:
  const collector::RunStats& stats_;
  EventCounts counts_;
  std::size_t process_ = 0;
  std::set<trace::OpId> threads_;  ///< A thread is known by its root.
};

}  // namespace optap::tools
