#pragma once

#include <sys/signalfd.h>

#include <csignal>

#include "formats/wire/unique_fd.hpp"

namespace optap::tools {

/// Catches one Ctrl-C or SIGTERM, so that a window can end early and still be kept.
class StopSignal {
 public:
  StopSignal() {
    sigemptyset(&signals_);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&signals_, signal);
    sigprocmask(SIG_BLOCK, &signals_, nullptr);
    reader_ = wire::UniqueFd(signalfd(-1, &signals_, SFD_CLOEXEC | SFD_NONBLOCK));
  }
  StopSignal(const StopSignal&) = delete;
  StopSignal& operator=(const StopSignal&) = delete;
  ~StopSignal() { sigprocmask(SIG_UNBLOCK, &signals_, nullptr); }

  /// -1 once it has been taken.
  [[nodiscard]] int descriptor() const { return reader_.get(); }

  /// Call when the descriptor is readable. The next signal ends this process.
  void take() {
    signalfd_siginfo taken{};
    [[maybe_unused]] const ssize_t size = read(reader_.get(), &taken, sizeof taken);
    reader_ = {};
    sigprocmask(SIG_UNBLOCK, &signals_, nullptr);
  }

 private:
  sigset_t signals_{};
  wire::UniqueFd reader_;
};

}  // namespace optap::tools
