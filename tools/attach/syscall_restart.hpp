/// Stopping a thread interrupts its system call. These functions predict and undo the effect.
#pragma once

#include <sys/types.h>
#include <sys/user.h>

namespace optap::tools {

/// The effects run from best to worst.
enum class InterruptedCall {
  /// The thread waits, and the kernel will take the wait up again.
  unnoticed,
  /// The thread is running.
  delays,
  /// It waits in a call that would fail with EINTR. We can only start that again from the top.
  restarts,
  /// The call might end half done, as a write to a full pipe does.
  harms,
};

/// This does not stop the thread.
InterruptedCall effect_of_interrupting(pid_t thread);

/// Returns true if the thread was stopped in a call that had not finished.
bool was_waiting(const user_regs_struct& registers);

/// Has the kernel repeat a call that our stop made fail, unless a signal handler runs first.
/// Returns whether it changed anything.
bool undo_interruption(user_regs_struct& registers);

/// Returns the registers with which the kernel would resume the thread, if no handler ran.
user_regs_struct as_resumed(user_regs_struct registers);

}  // namespace optap::tools
