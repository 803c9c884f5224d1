/// One state machine runs every window, whether the launcher, a trigger or an attach asks for it.
///
///   queued -> starting -> open -> closing -> saved
///     |  ^       |
///     |  +-------+  it waits for a step, and another is due
///     +----------+--> refused
///
/// A flight recorder is a window without an end. A second such machine cuts excerpts out of it, of
/// which the job never hears. For a window that needs the job's help, such as one with other
/// sources, the recorder closes, and opens again afterwards.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "collector/control/control_server.hpp"
#include "collector/control/traced_process.hpp"
#include "collector/store/run_store.hpp"
#include "formats/control/messages.hpp"

namespace optap::collector {

/// Queues the requests for windows, and sends each process the commands that start and stop them.
/// The collector owns it, and calls it on its only thread.
class SessionController final : public OrderedWindow {
 public:
  /// This is called once a window is on disk. It must send the client its last reply.
  using OnSaved =
      std::function<void(std::uint32_t number, control::Saved, std::shared_ptr<Client>)>;

  SessionController(RunStore& run, const TracedProcesses& processes, const wire::Session& session,
                    std::string_view job_marker, OnSaved on_saved);

  /// Has the processes report the calls of their models outside windows too.
  void report_calls() { command_.reports_calls = 1; }

  /// The first request of a flight recorder starts it, and a later one without options saves it.
  void ask(control::AskWindow request, std::shared_ptr<Client> client);

  /// Takes in a process that has just handed over its control block.
  void admit(TracedProcess& process);

  /// Call this after each drain up to `horizon`. It returns how long the next drain may wait.
  std::chrono::nanoseconds advance(wire::Ticks horizon);

  /// Answers every request, once the job has ended.
  void finish(wire::Ticks horizon);

  /// Returns null between windows.
  [[nodiscard]] OrderedWindow* ordered() { return active_ ? this : nullptr; }
  [[nodiscard]] bool is_idle() const { return !active_ && queue_.empty(); }
  /// Returns true while a window has its number and is not yet saved. A flight recorder is one.
  [[nodiscard]] bool has_open_window() const {
    return (active_ && active_->number) || (excerpts_ && excerpts_->has_open_window());
  }
  [[nodiscard]] control::Activity activity() const;
  [[nodiscard]] std::uint32_t last_number() const;

  [[nodiscard]] std::uint32_t id() const override { return command_.window; }
  std::uint32_t on_opened() override;

 private:
  using Time = std::chrono::nanoseconds;
  enum class Phase : std::uint8_t { starting, open, closing };

  struct Request {
    control::AskWindow ask;
    std::shared_ptr<Client> client;
    Time due{};
    /// No process was there when it was due, so its time runs from the first op.
    bool is_early = false;
    bool has_been_sent = false;  ///< A step that has passed since is then no error.
    std::string status;          ///< The client was last sent this.
    bool is_recorder = false;
  };

  /// The pace tells how many steps the job has ended recently.
  struct Pace {
    Time since{};
    std::uint64_t steps_then = 0;
    std::uint64_t steps_before = 0;  ///< These ended in the period before `since`.
  };

  struct Active {
    Request request;
    Phase phase = Phase::starting;
    Time since{};  ///< The phase began at this time.
    std::optional<std::uint32_t> number;
    std::optional<Time> deadline;
    std::string remark;
  };

  [[nodiscard]] bool is_recorder_active() const { return active_ && active_->request.is_recorder; }
  /// Returns true if the request has the flight recorder's own sources and marker.
  [[nodiscard]] bool is_like_recorder(const control::AskWindow& request) const;
  [[nodiscard]] bool can_cut_excerpt() const;
  /// Returns true if the request's steps are counted afresh, by another marker than the job's.
  [[nodiscard]] bool has_own_marker(const Request& request) const;
  /// Returns true if the window would open so soon that the flight recorder must make way.
  [[nodiscard]] bool starts_soon(const Request& request) const;
  void interrupt_recorder(Time now);
  void save_recent(const control::AskWindow& request, const std::shared_ptr<Client>& client);
  [[nodiscard]] std::uint32_t number_for(const control::AskWindow& request) const;
  void start_next(Time now);
  /// Returns nothing if the step has passed.
  [[nodiscard]] std::optional<std::uint64_t> first_step(const Request& request) const;
  void wait_for_start(Time now);
  [[nodiscard]] std::string waiting_status(std::uint64_t step, std::string_view marker) const;
  void wait_for_end(Time now);
  void begin_closing(Time now, std::string remark = "");
  /// Returns true while a closed window should wait for work that is queued on a GPU.
  bool waits_for_gpu(Time now);
  void save(wire::Ticks horizon);
  void refuse(std::string reason);
  static void send_status(Request& request, std::string status);

  void send_command(TracedProcess& process);
  [[nodiscard]] WindowPhase phase_of(const TracedProcess& process) const;
  [[nodiscard]] std::uint64_t most_steps() const;
  /// Returns true if the process opens and closes the window at its own steps.
  [[nodiscard]] bool goes_by_steps(const TracedProcess& process) const;
  template <class Predicate>
  [[nodiscard]] bool any_process(const Predicate& holds) const;

  RunStore& run_;
  const TracedProcesses& processes_;
  const wire::Session& session_;
  OnSaved on_saved_;
  wire::ControlCommand command_;
  std::deque<Request> queue_;
  std::optional<Active> active_;
  std::optional<wire::TraceConfig> recorder_sources_;  ///< Only a flight recorder has it.
  std::optional<Request> interrupted_recorder_;
  std::unique_ptr<SessionController> excerpts_;
  bool cuts_excerpts_ = false;
  Pace pace_;
};

}  // namespace optap::collector
