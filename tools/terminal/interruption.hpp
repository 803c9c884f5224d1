/// A command takes Ctrl-C in one of the two ways here.
#pragma once

#include <sys/signalfd.h>

#include <atomic>
#include <csignal>
#include <exception>
#include <functional>

#include "formats/base/file.hpp"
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

  /// Returns -1 once the signal has been taken.
  [[nodiscard]] int descriptor() const { return reader_.get(); }

  /// Call this when the descriptor is readable. The next signal ends this process.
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

/// Runs a command that reads and writes files. A signal that would end it ends it only once it has
/// removed its temporary and unfinished files. A second one ends it at once.
inline int run_interruptibly(const std::function<int()>& command) {
  static std::atomic<int> caught = 0;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGPIPE}) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler == SIG_IGN) continue;  // nohup ignores SIGHUP.
    action.sa_handler = [](int number) {
      caught = number;
      io::interrupt_files();
    };
    // Each further write to a closed pipe raises its signal again.
    action.sa_flags = signal != SIGPIPE ? SA_RESETHAND : 0;
    sigaction(signal, &action, nullptr);
  }
  const auto end_if_caught = [] {
    if (caught != 0 && std::signal(caught, SIG_DFL) != SIG_ERR)
      static_cast<void>(std::raise(caught));
  };
  try {
    const int status = command();
    end_if_caught();
    return status;
  } catch (const std::exception&) {
    end_if_caught();
    throw;
  }
}

}  // namespace optap::tools
