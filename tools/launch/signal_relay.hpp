#pragma once

#include <sys/signalfd.h>
#include <sys/types.h>

#include <csignal>
#include <optional>

#include "formats/wire/unique_fd.hpp"

namespace optap::tools {

/// Makes a signal to the launcher act once on the job.
///
/// The job shares the launcher's process group, so that the terminal treats it as it would
/// without us. A signal to the whole group has therefore reached it already, and nothing in a
/// signal says how it was aimed. So a witness process sits in the group too: what it has also
/// received went to everyone.
class SignalRelay {
 public:
  /// From here on this process takes its signals through `descriptor`.
  SignalRelay();
  SignalRelay(const SignalRelay&) = delete;
  SignalRelay& operator=(const SignalRelay&) = delete;
  ~SignalRelay();

  [[nodiscard]] int descriptor() const { return signals_.get(); }

  /// Undoes, in a forked child, what the constructor did.
  void restore() const;

  /// Returns the next signal, if one is waiting.
  std::optional<signalfd_siginfo> take();

  /// Passes on a signal that `take` gave, unless the job has had it.
  void forward(const signalfd_siginfo& signal, pid_t job);

  /// Call this when the job stops or continues. This process stops too once the job has stopped for
  /// a signal, so that a shell sees it.
  void follow_job(pid_t job, int wait_status);

  /// Ends this process with the exit status or signal of `wait_status`.
  [[noreturn]] void end_like(int wait_status);

 private:
  [[nodiscard]] bool witness_had(int number) const;
  void dismiss_witness();
  void follow_stop();

  sigset_t original_mask_{};
  struct sigaction original_child_action_{};
  wire::UniqueFd signals_;
  wire::UniqueFd witness_link_;
  pid_t witness_ = 0;
  int stop_signal_ = 0;
  bool job_stopped_ = false;
};

}  // namespace optap::tools
