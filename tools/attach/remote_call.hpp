#pragma once

#include <optional>

#include "tools/attach/stub.hpp"
#include "tools/attach/tracee.hpp"

namespace optap::tools {

/// Steps a borrowed thread through the stub, and then the thread that the stub starts. It throws a
/// refusal on failure. After each change that it makes, the target can go on safely without us.
class RemoteCall {
 public:
  RemoteCall(pid_t pid, const RemoteMemory& memory, Stub stub, Deadline deadline)
      : pid_(pid), memory_(memory), stub_(stub), deadline_(deadline) {}

  /// Borrows a thread that is stopped at a safe point, and leaves it stopped there again. Returns
  /// false, with nothing changed, if its stack has no room.
  bool start_loader(Tracee& thread, const StubRequest& request);

  /// Returns the result of the library's entry point.
  int run_loader();

 private:
  bool divert(Tracee& thread, const user_regs_struct& original, std::uint64_t signal_mask);
  void hand_over(Tracee& thread, const StubRequest& request, std::uint64_t mapping);
  user_regs_struct run_to(Tracee& thread, std::uint64_t address);
  void expect_stop(Tracee::Stop stop) const;

  pid_t pid_;
  const RemoteMemory& memory_;
  Stub stub_;
  Deadline deadline_;
  std::optional<Tracee> loader_;
};

}  // namespace optap::tools
