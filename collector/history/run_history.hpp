#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "collector/control/session_controller.hpp"
#include "collector/history/anomaly_detector.hpp"
#include "collector/history/history_store.hpp"
#include "collector/history/incident_log.hpp"
#include "collector/history/notice_board.hpp"
#include "collector/history/watch_policy.hpp"

namespace optap::collector {

/// Follows the steps of every process of a run. It stores them, notices incidents, and under
/// `--watch` asks for windows. The `Collector` owns it, and calls it on its own thread.
class RunHistory {
 public:
  /// It is called with each step, a moment after that has ended.
  using OnStep = std::function<void(const ProcessStore& process, const MeteredStep& step)>;
  using ReadThreads = std::function<std::vector<capture::IncidentThread>()>;

  /// With `watched`, it opens windows that have those sources.
  RunHistory(RunStore& run, SessionController& windows, std::optional<wire::TraceConfig> watched)
      : run_(run), windows_(windows), watched_(std::move(watched)), store_(run), incidents_(run) {}

  void on_step(OnStep handler) { on_step_ = std::move(handler); }
  /// `client` gets the replies about the windows that are opened here.
  void report_windows_to(std::shared_ptr<Client> client) { client_ = std::move(client); }

  /// Call this after each drain of the process, which has reached `now`.
  void update(ProcessStore& process, capture::ClockSample now);
  void end_process(ProcessStore& process, capture::ClockSample now);
  /// Call this a few times a second. It calls `read_threads` if a hang has begun.
  void flush(const ReadThreads& read_threads);
  /// Returns whether a hang has just begun, whose threads should be read at once.
  [[nodiscard]] bool needs_flush() const { return hang_without_threads_.has_value(); }
  /// The launcher has had a signal by which a user or a scheduler ends a job.
  void on_asked_to_stop() { was_asked_to_stop_ = true; }
  /// `wait_status` is the job's.
  void finish(std::optional<int> wait_status);

  [[nodiscard]] const IncidentLog& incidents() const { return incidents_; }

 private:
  struct Hang {
    IncidentLog::Id id = 0;
    trace::Time length{};
    trace::Time written{};  ///< Its file gives this length.
  };

  struct Process {
    AnomalyDetector detector;  ///< It takes all steps, and judges those that have no class.
    std::map<trace::StepClass, AnomalyDetector> by_class;
    trace::StepClass slow_class;  ///< `slowdown` was noticed in these steps.
    std::chrono::nanoseconds slow_since{};
    std::optional<Hang> hang;
    std::optional<IncidentLog::Id> slowdown;
    trace::Time longest_gpu_wait{};
  };

  /// The way in which the job ends may show that this was no incident.
  struct Doubtful {
    IncidentLog::Id id = 0;
    trace::Time since{};
    bool is_silent = false;  ///< Its process has not said that it failed.
  };

  void restart_if_due(ProcessStore& process);
  void add_step(ProcessStore& process, Process& state, const MeteredStep& step);
  static AnomalyDetector& detector_of(Process& state, const MeteredStep& step);
  void check_for_stall(ProcessStore& process, Process& state, const MeteredStep& step);
  /// A rank evaluates in this step, so it is no stall that the others wait.
  void excuse_waits(std::uint64_t step);
  void follow_hang(const StepMeter& meter, Process& state, capture::Ticks now);
  void check_for_hang(ProcessStore& process, Process& state, capture::Ticks now);
  void judge_end(const ProcessStore& process);
  void join_board(const ProcessStore& process);
  /// Adds who has seen it and when, and the line that `step` points to.
  [[nodiscard]] capture::Incident completed(capture::Incident incident, ProcessStore& process,
                                            const MeteredStep& step) const;
  IncidentLog::Id report(capture::Incident incident);
  void follow(const Notice& notice);

  RunStore& run_;
  SessionController& windows_;
  std::optional<wire::TraceConfig> watched_;
  std::shared_ptr<Client> client_;
  OnStep on_step_;
  HistoryStore store_;
  IncidentLog incidents_;
  WatchPolicy policy_;
  std::optional<NoticeBoard> board_;  ///< It exists if other collectors have ranks of the job.
  std::map<std::uint32_t, Process> processes_;
  std::optional<IncidentLog::Id> hang_without_threads_;
  /// A process has gone without a word, and only the job's status will tell whether that was meant.
  std::optional<capture::Incident> silent_end_;
  std::vector<Doubtful> doubtful_;
  std::optional<std::uint64_t> evaluated_step_;
  trace::Time stepping_since_{};  ///< Some process has had steps since this Unix time.
  bool was_asked_to_stop_ = false;
  std::uint32_t last_window_ = 0;
};

}  // namespace optap::collector
