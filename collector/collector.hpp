#pragma once

#include <chrono>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "collector/control/control_server.hpp"
#include "collector/control/mailbox_server.hpp"
#include "collector/control/session_controller.hpp"
#include "collector/gpu/gpu_feed.hpp"
#include "collector/history/run_history.hpp"
#include "collector/ingest/producer_listener.hpp"
#include "collector/scan/run_stats.hpp"
#include "collector/store/blob_store.hpp"
#include "collector/store/run_store.hpp"

namespace optap::collector {

struct CollectorOptions {
  std::filesystem::path capture;
  std::vector<std::string> command;
  std::string step_marker;
  wire::TraceConfig sources;
  DiskLimits limits;
  /// It stores only the windows that it is asked for. Otherwise it stores the whole job.
  bool has_windows = false;
  bool keeps_history = false;
  bool reports_calls = false;  ///< The history has the calls of models outside windows too.
  bool watches = false;        ///< It opens a window by itself when steps slow down or stop.
  wire::Starter starter = wire::Starter::launcher;
  bool follows_forks = true;
  pid_t pid = 0;    ///< Users know the job by this pid.
  uid_t owner = 0;  ///< This user owns the job, if the collector's own does not.
  NotebookCells cells;
};

/// Accepts the processes of one job, drains their rings and stores what they hold.
///
/// The collector process has one, and calls `work` in a loop on its main thread. It owns the
/// sockets, the `RunStore`, the `RunHistory`, the `Sampler`, and a `TracedProcess` for each process
/// of the job.
class Collector {
 public:
  /// Opens the sockets and starts the run's folder, or throws. The job may connect at once. A job
  /// without a launcher has opened its `socket` itself.
  explicit Collector(const CollectorOptions& options, wire::UniqueFd socket = {});
  Collector(const Collector&) = delete;
  Collector& operator=(const Collector&) = delete;
  ~Collector();

  [[nodiscard]] const wire::Session& session() const { return session_; }
  [[nodiscard]] RunStore& store() { return store_; }
  [[nodiscard]] SessionController& windows() { return windows_; }
  /// Returns null unless the run keeps a history.
  [[nodiscard]] RunHistory* history() { return history_ ? &*history_ : nullptr; }

  /// `handler` takes over the reply to a client whose window has been saved.
  void on_saved(SessionController::OnSaved handler) { on_saved_ = std::move(handler); }

  /// Sleeps for as long as the rings allow, then drains them. Returns whether `wake`, a
  /// descriptor or -1, is readable.
  bool work(int wake);

  /// Brings the capture up to this moment, without waiting for any timer.
  void catch_up();

  [[nodiscard]] pid_t job_pid() const { return options_.pid; }
  [[nodiscard]] const TracedProcesses& processes() const { return live_; }
  [[nodiscard]] std::size_t live_processes() const { return live_.size(); }
  /// Also counts forked children that have yet to run an op.
  [[nodiscard]] bool has_processes() const { return !live_.empty() || listener_.has_tokens(); }
  /// Counts the processes that have ever handed over a control block.
  [[nodiscard]] std::size_t joined_processes() const { return joined_; }

  /// Closes the run, and lets go of any process that is still there. `wait_status` is the job's.
  void finish(std::optional<int> wait_status);

  /// It uses the running totals, so it takes no longer for a long run.
  [[nodiscard]] RunStats stats() const;
  /// Returns the latest reading of each GPU of the job, also while it is paused. Any thread may
  /// call it, and it never waits for the driver.
  [[nodiscard]] GpuSnapshots gpu_health() const { return gpus_.latest(); }

 private:
  /// This is the process that has ended the most steps.
  struct StepLeader {
    std::uint32_t process = 0;
    std::uint64_t steps = 0;
  };

  void drain();
  void keep_stats(const ProcessStore& ended);
  void admit(Registration registration);
  void check_processes();
  void log_untraced_descendants(std::chrono::nanoseconds now);
  void flush();
  std::map<pid_t, std::vector<PresentThread>> read_present_threads();
  void send_process_states(Client& client, bool with_threads);
  void answer(ControlServer::Call call);
  void release_exiting();
  void log_untraced(std::string text);

  CollectorOptions options_;
  wire::Session session_;
  capture::RunStarted start_;
  ProducerListener listener_;
  ControlServer server_;
  RunStore store_;
  std::optional<MailboxServer> mailbox_;
  BlobStore blobs_{store_};
  Symbolizer symbols_;
  Sampler sampler_;
  GpuFeed gpus_{options_.pid, session_, store_};
  TracedProcesses live_;
  SessionController::OnSaved on_saved_;
  SessionController windows_;
  std::optional<RunHistory> history_;
  std::vector<ProcessStats> ended_;
  std::uint64_t merged_processes_ = 0;
  StepLeader step_leader_;                    ///< It leads the processes that have ended.
  std::vector<wire::SharedControl> exiting_;  ///< These processes wait until they are stored.
  std::vector<pollfd> watched_;
  std::uint32_t admitted_ = 0;
  std::size_t joined_ = 0;
  std::uint64_t unstored_ops_ = 0;
  std::chrono::nanoseconds poll_interval_{};
  std::chrono::nanoseconds max_poll_interval_{};
  std::chrono::nanoseconds next_check_{};
  std::chrono::nanoseconds next_flush_{};
  std::chrono::nanoseconds next_search_{};
};

}  // namespace optap::collector
