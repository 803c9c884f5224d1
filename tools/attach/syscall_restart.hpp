/// What an interruption does to a thread's system call.
#pragma once

#include <sys/types.h>
#include <sys/user.h>

namespace optap::tools {

/// From best to worst.
enum class InterruptedCall {
  /// The thread waits, and the kernel will take the wait up again.
  unnoticed,
  /// It is at work.
  delays,
  /// It waits in a call that would fail with EINTR. We can only start that again from the top.
  restarts,
  /// The call might end half done, as a write to a full pipe does.
  harms,
};

/// Looks without stopping the thread.
InterruptedCall effect_of_interrupting(pid_t thread);

/// Whether the thread was stopped in a call that had not finished.
bool was_waiting(const user_regs_struct& registers);

/// Has the kernel repeat a call that our stop made fail, unless a signal handler runs first.
/// Returns whether it changed anything.
bool undo_interruption(user_regs_struct& registers);

/// The registers with which the kernel would send the thread on, if no handler ran.
user_regs_struct as_resumed(user_regs_struct registers);

}  // namespace optap::tools
