#include "collector/metrics/job_metrics.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "collector/host/procfs.hpp"
#include "formats/base/escape.hpp"

namespace optap::collector {
namespace {

constexpr std::chrono::seconds kSnapshotPeriod{1};
/// The history withdraws a crash if the job ends well within half a minute, which a counter cannot.
constexpr std::chrono::seconds kCrashDelay{32};

/// The ranks beyond so many share one set of series.
constexpr std::size_t kMostRankLabels = 256;
constexpr std::int64_t kNoRank = -1;
constexpr std::int64_t kOtherRanks = -2;

constexpr std::array kStepBuckets{0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,  0.25,
                                  0.5,   1.0,    2.5,   5.0,  10.0,  25.0, 60.0, 300.0};

/// These are in the order of `wire::Dropped`.
constexpr std::array kRecordKinds{"op",         "op_end",      "gpu",
                                  "allocation", "python_call", "track_event"};
static_assert(kRecordKinds.size() == wire::Drops{}.counts.size());

double in_seconds(std::chrono::nanoseconds time) {
  return std::chrono::duration<double>(time).count();
}

prometheus::Histogram::BucketBoundaries step_buckets() {
  return {kStepBuckets.begin(), kStepBuckets.end()};
}

prometheus::Labels with_label(prometheus::Labels labels, const char* name, std::string_view value) {
  labels.emplace(name, value);
  return labels;
}

}  // namespace

// node_exporter refuses the same series from two files, so each names its run.
JobMetrics::JobMetrics(Collector& collector, MetricsTarget target,
                       MetricsPublisher::Say say_at_start, MetricsPublisher::Say say)
    : collector_(collector),
      run_label_{{"run", collector.store().folder().filename().string()}},
      steps_(add_counters("optap_steps_total", "Steps that have ended.")),
      durations_(add_histograms("optap_step_duration_seconds", "How long each step took.")),
      call_durations_(
          add_histograms("optap_call_duration_seconds",
                         "How long each step took that is a call of a model, by kind.")),
      tokens_(add_counters("optap_tokens_total", "Tokens that such steps took in, by kind.")),
      parts_(add_counters("optap_step_part_seconds_total",
                          "Time of the steps by part. The parts add up to the whole.")),
      causes_(add_counters("optap_step_cause_seconds_total",
                           "Time for which a cause held up the steps, in any of their parts.")),
      incidents_(add_counters("optap_incidents_total", "Incidents that were noticed, by kind.")),
      losses_(add_counters("optap_lost_records_total",
                           "Records that were dropped for lack of room in a buffer, by kind.")),
      ages_(add_gauges("optap_last_step_age_seconds",
                       "Time since the last step ended, while the rank's process lives.")),
      running_(add_gauges("optap_running", "1 while the job runs, and 0 after its end.").Add({})),
      updated_(add_gauges("optap_last_update_timestamp_seconds",
                          "When these values were taken, as a Unix time.")
                   .Add({})) {
  add_gauges("optap_run_info", "Always 1. Its label names the folder of the capture.")
      .Add({{"capture", text::valid_utf8(collector.store().folder().parent_path().string())}})
      .Set(1);
  // A counter that starts at 0 shows its first increase.
  for (const std::string_view kind : capture::kIncidentKinds)
    incidents_.Add(with_label({}, "kind", kind));
  publisher_.emplace(std::move(target), take_snapshot(true), std::move(say_at_start),
                     std::move(say));
  collector.history()->on_step(
      [this](const ProcessStore& process, const MeteredStep& step) { add_step(process, step); });
}

JobMetrics::~JobMetrics() {
  collector_.history()->on_step(nullptr);
}

void JobMetrics::update() {
  if (wire::monotonic_now() >= next_snapshot_) publisher_->publish(take_snapshot(true));
}

void JobMetrics::finish() {
  publisher_->finish(take_snapshot(false));
}

JobMetrics::Counters& JobMetrics::add_counters(const std::string& name, const std::string& help) {
  return prometheus::BuildCounter().Name(name).Help(help).Labels(run_label_).Register(registry_);
}

prometheus::Family<prometheus::Histogram>& JobMetrics::add_histograms(const std::string& name,
                                                                      const std::string& help) {
  return prometheus::BuildHistogram().Name(name).Help(help).Labels(run_label_).Register(registry_);
}

JobMetrics::Gauges& JobMetrics::add_gauges(const std::string& name, const std::string& help) {
  return prometheus::BuildGauge().Name(name).Help(help).Labels(run_label_).Register(registry_);
}

JobMetrics::RankSeries& JobMetrics::series_of(const ProcessStore& process) {
  const std::optional<std::uint32_t> rank = process.rank();
  std::int64_t key = rank ? std::int64_t{*rank} : kNoRank;
  if (ranks_.size() >= kMostRankLabels && !ranks_.contains(key)) key = kOtherRanks;
  RankSeries& series = ranks_[key];
  if (series.steps != nullptr) return series;

  const char* const word = key == kNoRank ? "none" : "other";
  series.labels = {{"rank", key >= 0 ? std::to_string(key) : word}};
  series.steps = &steps_.Add(series.labels);
  series.durations = &durations_.Add(series.labels, step_buckets());
  for (std::size_t part = 0; part < series.parts.size(); ++part)
    series.parts[part] = &parts_.Add(with_label(series.labels, "part", trace::kHostParts[part]));
  return series;
}

void JobMetrics::add_call(const RankSeries& series, const MeteredStep& step) {
  const prometheus::Labels labels =
      with_label(series.labels, "kind", trace::name_of(step.form.kind));
  call_durations_.Add(labels, step_buckets()).Observe(in_seconds(step.row.length));
  if (step.form.tokens > 0) tokens_.Add(labels).Increment(step.form.tokens);
}

void JobMetrics::add_step(const ProcessStore& process, const MeteredStep& step) {
  const capture::HistoryRow& row = step.row;
  RankSeries& series = series_of(process);
  if (step.form.kind != trace::StepKind::unknown) add_call(series, step);
  series.steps->Increment(row.count);
  if (row.count == 1) {
    series.durations->Observe(in_seconds(row.length));
  } else {
    // The ends between these steps were lost, so each counts with their mean.
    std::vector<double> counts(kStepBuckets.size() + 1);
    const auto* const bucket = std::ranges::lower_bound(kStepBuckets, in_seconds(row.mean()));
    counts[static_cast<std::size_t>(bucket - kStepBuckets.begin())] = row.count;
    series.durations->ObserveMultiple(counts, in_seconds(row.length));
  }
  const trace::HostParts parts = row.parts();
  for (std::size_t part = 0; part < parts.size(); ++part)
    series.parts[part]->Increment(in_seconds(parts[part]));

  if (!row.has(capture::HistoryRow::kSampled)) return;
  const trace::CauseParts causes = row.causes();
  for (std::size_t index = 0; const trace::CausePart cause : trace::kCountedCauses) {
    prometheus::Counter*& counter = series.causes[index++];
    if (counter == nullptr)
      counter = &causes_.Add(with_label(series.labels, "cause", trace::name_of(cause)));
    counter->Increment(in_seconds(causes.of(cause)));
  }
}

void JobMetrics::set_step_ages(bool is_running) {
  const capture::Ticks now = sample_clock(collector_.session().tick_source).ticks;
  std::map<const RankSeries*, trace::Time> ages;
  for (const auto& process : collector_.processes()) {
    const StepMeter& meter = process->store().meter();
    if (!is_running || meter.ended_steps() == 0) continue;
    trace::Time& age = ages.emplace(&series_of(process->store()), trace::Time::max()).first->second;
    age = std::min(age, meter.since_last_step(now));
  }
  for (auto& [rank, series] : ranks_) {
    if (const auto age = ages.find(&series); age != ages.end()) {
      series.age = &ages_.Add(series.labels);
      series.age->Set(in_seconds(age->second));
    } else if (series.age != nullptr) {
      ages_.Remove(std::exchange(series.age, nullptr));
    }
  }
}

void JobMetrics::count_incidents(bool is_running) {
  const std::chrono::nanoseconds now = wire::monotonic_now();
  const std::map<IncidentLog::Id, SeenIncident> before = std::exchange(seen_incidents_, {});
  collector_.history()->incidents().for_each([&](IncidentLog::Id id, const capture::Incident& one) {
    // A stall may turn out to be the start of a hang, which then counts too.
    const auto known = before.find(id);
    SeenIncident& seen = seen_incidents_[id] =
        known != before.end() && known->second.kind == one.kind ? known->second
                                                                : SeenIncident{one.kind, now};
    const bool is_in_doubt = one.kind == capture::IncidentKind::crash && is_running &&
                             now < seen.first_seen + kCrashDelay;
    if (is_in_doubt || std::exchange(seen.is_counted, true)) return;
    const std::string_view kind = capture::kIncidentKinds[static_cast<std::size_t>(one.kind)];
    incidents_.Add(with_label({}, "kind", kind)).Increment();
  });
}

void JobMetrics::count_losses() {
  const wire::Drops& drops = collector_.store().drops();
  for (std::size_t kind = 0; kind < kRecordKinds.size(); ++kind) {
    prometheus::Counter& counter = losses_.Add(with_label({}, "kind", kRecordKinds[kind]));
    counter.Increment(static_cast<double>(drops.counts[kind]) - counter.Value());
  }
}

MetricsPublisher::Snapshot JobMetrics::take_snapshot(bool is_running) {
  next_snapshot_ = wire::monotonic_now() + kSnapshotPeriod;
  set_step_ages(is_running);
  count_incidents(is_running);
  count_losses();
  running_.Set(is_running ? 1 : 0);
  updated_.Set(in_seconds(std::chrono::system_clock::now().time_since_epoch()));
  MetricsPublisher::Snapshot snapshot = registry_.Collect();
  // A file stays after its job, and must not show the last readings as present ones.
  GpuSnapshots readings = collector_.gpu_health();
  for (auto& [uuid, gpu] : readings) {
    if (!is_running) gpu.state.reset();
  }
  std::ranges::move(gpus_.collect(readings), std::back_inserter(snapshot));
  return snapshot;
}

}  // namespace optap::collector
