/// Finds the collectors that run on this machine, and talks to them.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "formats/control/messages.hpp"
#include "formats/wire/descriptor.hpp"

namespace optap::tools {

/// One request to a collector, and its replies.
class Conversation {
 public:
  /// Absent if nothing listens there. Throws if it is another user's.
  static std::optional<Conversation> start(const std::string& socket,
                                           const control::Request& request);

  [[nodiscard]] int descriptor() const { return link_.get(); }

  /// Call when the descriptor is readable. A collector that has died gives a `Refusal`.
  control::Reply receive();

  /// Has the window end now.
  void withdraw() const;

 private:
  explicit Conversation(wire::Descriptor link) : link_(std::move(link)) {}

  wire::Descriptor link_;
};

struct Job {
  struct Thread : control::ThreadState {
    std::vector<control::OpState> ops;
    std::vector<control::FrameState> frames;
  };
  struct Process : control::ProcessState {
    std::vector<Thread> threads;
  };

  std::string socket;
  control::JobState state;
  std::vector<Process> processes;

  [[nodiscard]] control::Activity activity() const;
  [[nodiscard]] bool has_process(pid_t pid) const;
};

/// Those that this user may reach. A collector that does not answer is named on standard error.
std::vector<Job> all_jobs(bool with_threads);

/// Those that write to a capture, or the one that a pid belongs to. Throws if there is none.
std::vector<Job> find_jobs(const std::string& capture_or_pid, bool with_threads);

}  // namespace optap::tools
