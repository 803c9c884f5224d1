/// Keeps optap from making a system call for which the job's seccomp filter would kill it.
#pragma once

namespace optap::preload {

/// Whether some thread of this process is under such a filter. New threads inherit it unseen, so
/// it counts for all. Recording into a ring goes on.
bool is_sandboxed();

/// With true, it returns once no thread is inside a `SystemCalls`.
void set_sandboxed(bool sandboxed);

/// The job is setting a filter that optap has judged.
void mark_filter_as_known();

/// As tracing starts. A filter that is there already, such as a container's, is taken to be safe.
void accept_present_filter();

/// Stands around system calls beyond those that recording needs. They may be made if it is true.
class SystemCalls {
 public:
  SystemCalls();
  SystemCalls(const SystemCalls&) = delete;
  SystemCalls& operator=(const SystemCalls&) = delete;
  ~SystemCalls();

  explicit operator bool() const { return are_safe_; }

  /// In a forked child, where the other threads are gone.
  static void forget_others();

 private:
  bool are_safe_;
};

}  // namespace optap::preload
