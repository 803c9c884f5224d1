/// What /proc says of other processes.
#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "collector/host/procfs.hpp"

namespace optap::tools {

inline constexpr std::string_view kStartItPaused =
    "start it with `optap run --paused` and use `optap trigger`";

/// Whether this build has an injector. The rest refuse with `kNoInjector`.
#ifdef __x86_64__
inline constexpr bool kHasInjector = true;
#else
inline constexpr bool kHasInjector = false;
#endif
inline constexpr std::string_view kNoInjector = "attaching works on x86-64 only";

struct Denial {
  std::string cause;
  std::string remedy;
};

/// Whether this process has CAP_SYS_PTRACE.
bool may_trace_anything();

/// Works out why the kernel has denied access to the process.
Denial why_denied(pid_t pid);

/// Throws std::runtime_error.
[[noreturn]] void refuse_attach(pid_t pid, std::string_view cause, std::string_view remedy = {});

/// With what `why_denied` finds.
[[noreturn]] void refuse_for_permission(pid_t pid);

using collector::proc_file;

/// One reading of /proc/PID/status. Here and below, a thread's id serves as well as a process's.
class ProcStatus {
 public:
  explicit ProcStatus(pid_t pid) : text_(proc_file(pid, "status")) {}

  /// Empty if there is no such line.
  [[nodiscard]] std::string_view field(std::string_view name) const;
  /// The field's first number, or 0.
  [[nodiscard]] int number(std::string_view name) const;
  [[nodiscard]] bool has_ended() const;

 private:
  std::string text_;
};

std::vector<pid_t> threads_of(pid_t pid);

/// Refuses if there is none. A main thread that has exited is a zombie while the others run on.
pid_t a_living_thread_of(pid_t pid);

/// The living ones, parents before their children, without this process.
std::vector<pid_t> descendants_of(pid_t pid);

/// The effective user.
uid_t owner_of(pid_t pid);

/// Runs `work` with this thread in the network namespace of `pid`, where its abstract sockets are.
void in_network_of(pid_t pid, const std::function<void()>& work);

}  // namespace optap::tools
