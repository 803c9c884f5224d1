/// Finds running collectors, and asks how their jobs are.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "formats/control/messages.hpp"
#include "tools/control/client.hpp"

namespace optap::tools {

struct RunningJob {
  struct Thread : control::ThreadState {
    std::vector<control::OpState> ops;
    std::vector<control::FrameState> frames;
  };
  struct Process : control::ProcessState {
    std::vector<Thread> threads;
  };

  Address address;
  control::JobState state;
  std::vector<Process> processes;

  [[nodiscard]] control::Activity activity() const;
  [[nodiscard]] bool has_process(pid_t pid) const;
};

/// All at once. One that has gone is left out, and one that does not answer is named on standard
/// error too.
std::vector<RunningJob> ask_jobs(const std::vector<Address>& addresses, bool with_threads);

/// Those on this machine that this user may reach.
std::vector<RunningJob> all_jobs(bool with_threads);

/// Those that write to a capture, or the one that a pid belongs to. Throws if there is none.
std::vector<RunningJob> find_jobs(const std::string& capture_or_pid, bool with_threads);

}  // namespace optap::tools
