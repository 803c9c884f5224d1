#pragma once

#include <atomic>
#include <csignal>
#include <exception>
#include <functional>

#include "formats/base/file.hpp"

namespace optap::tools {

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
