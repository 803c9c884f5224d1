#include "tools/attach/target_access.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/capability.h>
#include <sched.h>
#include <sys/stat.h>

#include <charconv>
#include <fstream>
#include <sstream>
#include <stdexcept>

#include "formats/wire/unique_fd.hpp"

namespace optap::tools {

bool may_trace_anything() {
  const ProcStatus own(getpid());
  const std::string_view digits = own.field("CapEff");
  std::uint64_t capabilities = 0;
  std::from_chars(digits.begin(), digits.end(), capabilities, 16);
  return (capabilities >> CAP_SYS_PTRACE & 1) != 0;
}

void refuse_attach(pid_t pid, std::string_view cause, std::string_view remedy) {
  throw std::runtime_error(fmt::format("cannot attach to process {}: {}{}{}", pid, cause,
                                       remedy.empty() ? "" : "; ", remedy));
}

Denial why_denied(pid_t pid) {
  const std::string_view privileged =
      geteuid() == 0 ? "give optap CAP_SYS_PTRACE (for Docker: --cap-add SYS_PTRACE)"
                     : "run optap as root or with CAP_SYS_PTRACE";
  int yama = 0;
  std::ifstream("/proc/sys/kernel/yama/ptrace_scope") >> yama;
  if (yama >= 3) {
    return {"kernel.yama.ptrace_scope is 3, which forbids it until a reboot",
            std::string(kStartItPaused)};
  }
  if (may_trace_anything()) {
    return {"permission denied, by SELinux, AppArmor, seccomp or a user namespace",
            "allow ptrace there, or " + std::string(kStartItPaused)};
  }
  if (const uid_t owner = owner_of(pid); owner != geteuid()) {
    return {fmt::format("permission denied, since it belongs to user {}", owner),
            fmt::format("be that user, or {}", privileged)};
  }
  if (yama > 0) {
    return {fmt::format("permission denied, since kernel.yama.ptrace_scope is {}", yama),
            fmt::format("{}, or `sudo sysctl kernel.yama.ptrace_scope=0`", privileged)};
  }
  return {
      "permission denied, by seccomp, or since it is not dumpable or has rights that optap lacks",
      std::string(privileged)};
}

void refuse_for_permission(pid_t pid) {
  const Denial denial = why_denied(pid);
  refuse_attach(pid, denial.cause, denial.remedy);
}

pid_t a_living_thread_of(pid_t pid) {
  for (const pid_t thread : threads_of(pid)) {
    if (!ProcStatus(thread).has_ended()) return thread;
  }
  refuse_attach(pid, threads_of(pid).empty() ? "there is no such process" : "it has exited");
}

uid_t owner_of(pid_t pid) {
  uid_t real = 0;
  uid_t effective = 0;
  if (!(std::istringstream(std::string(ProcStatus(pid).field("Uid"))) >> real >> effective)) {
    refuse_attach(pid, "there is no such process");
  }
  return effective;
}

void in_network_of(pid_t pid, const std::function<void()>& work) {
  const pid_t thread = a_living_thread_of(pid);
  const std::string path = fmt::format("/proc/{}/ns/net", thread);
  const wire::UniqueFd theirs(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!theirs && errno == EACCES) refuse_for_permission(pid);
  const wire::UniqueFd ours(open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC));
  struct stat there{};
  struct stat here{};
  if (fstat(theirs.get(), &there) != 0 || fstat(ours.get(), &here) != 0 ||
      there.st_ino == here.st_ino) {
    return work();
  }
  // The first call proves that there is a way back.
  if (setns(ours.get(), CLONE_NEWNET) != 0 || setns(theirs.get(), CLONE_NEWNET) != 0) {
    refuse_attach(pid, "it is in another network namespace, which takes CAP_SYS_ADMIN to enter",
                  "run optap as root, or inside the job's container");
  }
  try {
    work();
  } catch (...) {
    setns(ours.get(), CLONE_NEWNET);
    throw;
  }
  setns(ours.get(), CLONE_NEWNET);
}

}  // namespace optap::tools
