/// These functions find out whether optap may reach a process, and word the refusal if not.
#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <string_view>

#include "collector/host/procfs.hpp"

namespace optap::tools {

inline constexpr std::string_view kStartItPaused =
    "start it with `optap run --paused` and use `optap trigger`";

/// A build without an injector refuses with `kNoInjector`.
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

/// Returns true if this process has CAP_SYS_PTRACE.
bool may_trace_anything();

/// Works out why the kernel has denied access to the process.
Denial why_denied(pid_t pid);

[[noreturn]] void refuse_attach(pid_t pid, std::string_view cause, std::string_view remedy = {});

/// Refuses with the cause and the remedy that `why_denied` finds.
[[noreturn]] void refuse_for_permission(pid_t pid);

using collector::proc_file;
using collector::ProcStatus;
using collector::threads_of;

/// Refuses if there is none. A main thread that has exited is a zombie while the others run on.
pid_t a_living_thread_of(pid_t pid);

/// Returns the effective user.
uid_t owner_of(pid_t pid);

/// Runs `work` with this thread in the network namespace of `pid`, where its abstract sockets are.
void in_network_of(pid_t pid, const std::function<void()>& work);

}  // namespace optap::tools
