#pragma once

#include <tsl/robin_map.h>

#include <atomic>
#include <cstdint>
#include <mutex>

namespace optap::preload {

/// Separates the GPU work that a window launched from the work around it.
///
/// CUPTI goes on recording after a window closes, until the window's own work has finished.
/// Correlation ids rise with each call, so the first launch after a boundary marks that boundary.
/// Where CUPTI gives graphs wrong ids, their launches are counted instead. GpuRecorder owns the
/// filter, and any thread may call any method.
class WindowFilter {
 public:
  struct Conditions {
    bool has_earlier_work = false;  ///< CUPTI has been recording work since before the window.
    bool has_wrong_graph_ids = false;
  };

  /// The recorder calls `prepare` before it turns CUPTI on, and `open` after that.
  void prepare(Conditions conditions);
  /// Without launch callbacks there are no boundaries, and all work is admitted.
  void open(bool sees_launches);
  void close() { stage_ = Stage::closed; }
  /// The window's work is all back, or is given up.
  void finish() { stage_ = Stage::idle; }

  [[nodiscard]] bool is_idle() const { return stage_ == Stage::idle; }
  [[nodiscard]] bool has_wrong_graph_ids() const { return has_wrong_graph_ids_; }

  /// Returns whether the launch is the window's. A graph whose id is wrong must not come here.
  bool on_launch(std::uint32_t correlation);
  /// Counts the launch of a graph whose correlation id is wrong. `graph` is 0 if it is unknown.
  void on_graph_launch(std::uint32_t graph);

  [[nodiscard]] bool admits(std::uint32_t correlation);
  /// Decides on the work of a graph whose id is wrong. Each record must be shown once.
  [[nodiscard]] bool admits_node(std::uint32_t graph, std::uint64_t node);

 private:
  enum class Stage : std::uint8_t { idle, opening, open, closed };

  struct GraphCounts {
    std::uint64_t launches = 0;  ///< Only those in the window count.
    std::uint64_t runs = 0;      ///< A graph has run as often as its most frequent node.
    bool has_launch = false;     ///< A launch has named this graph, in the window or after it.
  };

  /// A boundary holds one of these while it holds no id.
  static constexpr std::int64_t kAwaited = -1;
  static constexpr std::int64_t kNoBoundary = -2;

  std::atomic<Stage> stage_{Stage::idle};
  std::atomic<bool> has_wrong_graph_ids_{false};
  std::atomic<bool> counts_graphs_{false};
  std::atomic<std::int64_t> first_id_{kNoBoundary};
  std::atomic<std::int64_t> end_id_{kAwaited};

  std::mutex mutex_;
  tsl::robin_map<std::uint64_t, std::uint64_t> node_runs_;
  tsl::robin_map<std::uint32_t, GraphCounts> graphs_;
  GraphCounts all_graphs_;
};

}  // namespace optap::preload
