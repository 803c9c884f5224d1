/// Keeps optap from making a system call for which the job's seccomp filter would kill it.
#pragma once

namespace optap::preload {

/// Tells whether some thread of this process is under such a filter. New threads inherit it unseen,
/// so it counts for all. Recording into a ring goes on.
bool is_sandboxed();

/// With true, it returns once no thread is inside a `SystemCalls`.
void set_sandboxed(bool sandboxed);

/// Records that the job is setting a filter that optap has read.
void mark_filter_as_known();

/// Treats a filter that is there as tracing starts, such as a container's, as safe.
void accept_present_filter();

/// Guards system calls beyond those that recording needs. They are safe if it converts to true.
class SystemCalls {
 public:
  SystemCalls();
  SystemCalls(const SystemCalls&) = delete;
  SystemCalls& operator=(const SystemCalls&) = delete;
  ~SystemCalls();

  explicit operator bool() const { return are_safe_; }

  /// Is called in a forked child, where the other threads are gone.
  static void forget_others();

 private:
  bool are_safe_;
};

}  // namespace optap::preload
