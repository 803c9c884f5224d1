#pragma once

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <array>
#include <chrono>
#include <map>
#include <optional>
#include <string>

#include "collector/collector.hpp"
#include "collector/metrics/gpu_metrics.hpp"
#include "collector/metrics/metrics_publisher.hpp"

namespace optap::collector {

/// Counts the steps, incidents and losses of a job as Prometheus metrics, and takes a snapshot of
/// them each second. The collector's process owns it, and uses it on the collector's thread alone.
///
/// A series belongs to a rank and not to a process, so its counters go on through restarts, and
/// short processes add no series.
class JobMetrics {
 public:
  /// The run must keep a history. `MetricsPublisher` explains the last two arguments.
  JobMetrics(Collector& collector, MetricsTarget target, MetricsPublisher::Say say_at_start,
             MetricsPublisher::Say say);
  JobMetrics(const JobMetrics&) = delete;
  JobMetrics& operator=(const JobMetrics&) = delete;
  ~JobMetrics();

  /// Call this with each `Collector::work`.
  void update();
  /// Call this after `Collector::finish`.
  void finish();

 private:
  using Counters = prometheus::Family<prometheus::Counter>;
  using Gauges = prometheus::Family<prometheus::Gauge>;

  struct RankSeries {
    prometheus::Labels labels;
    prometheus::Counter* steps = nullptr;
    prometheus::Histogram* durations = nullptr;
    std::array<prometheus::Counter*, trace::kHostParts.size()> parts{};
    /// These are null until a step has been sampled, since the causes are unknown without that.
    std::array<prometheus::Counter*, trace::kCountedCauses.size()> causes{};
    prometheus::Gauge* age = nullptr;  ///< It is null unless a live process has ended a step.
  };

  struct SeenIncident {
    capture::IncidentKind kind{};
    std::chrono::nanoseconds first_seen{};
    bool is_counted = false;
  };

  Counters& add_counters(const std::string& name, const std::string& help);
  prometheus::Family<prometheus::Histogram>& add_histograms(const std::string& name,
                                                            const std::string& help);
  Gauges& add_gauges(const std::string& name, const std::string& help);
  RankSeries& series_of(const ProcessStore& process);
  void add_step(const ProcessStore& process, const MeteredStep& step);
  void add_call(const RankSeries& series, const MeteredStep& step);
  void set_step_ages(bool is_running);
  void count_incidents(bool is_running);
  void count_losses();
  MetricsPublisher::Snapshot take_snapshot(bool is_running);

  Collector& collector_;
  prometheus::Registry registry_;
  prometheus::Labels run_label_;
  Counters& steps_;
  prometheus::Family<prometheus::Histogram>& durations_;
  prometheus::Family<prometheus::Histogram>& call_durations_;
  Counters& tokens_;
  Counters& parts_;
  Counters& causes_;
  Counters& incidents_;
  Counters& losses_;
  Gauges& ages_;
  prometheus::Gauge& running_;
  prometheus::Gauge& updated_;
  GpuMetrics gpus_{run_label_};
  std::map<std::int64_t, RankSeries> ranks_;
  std::map<IncidentLog::Id, SeenIncident> seen_incidents_;
  std::chrono::nanoseconds next_snapshot_{};
  std::optional<MetricsPublisher> publisher_;
};

}  // namespace optap::collector
