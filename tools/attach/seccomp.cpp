#include "tools/attach/seccomp.hpp"

#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <vector>

#include "tools/attach/processes.hpp"

namespace optap::tools {
namespace {

/// What the stub, the loader, the preload and libunwind ask of the kernel.
std::vector<seccomp_data> calls_of_ours() {
  constexpr int kRseq = 334;
  constexpr int kClone3 = 435;
  constexpr std::uint64_t kThread = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND |
                                    CLONE_THREAD | CLONE_SYSVSEM | CLONE_SETTLS |
                                    CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;
  std::vector<seccomp_data> calls{
      {SYS_clone, AUDIT_ARCH_X86_64, 0, {kThread}},
      {SYS_mmap, AUDIT_ARCH_X86_64, 0, {0, 0, PROT_READ | PROT_EXEC, MAP_PRIVATE}},
      {SYS_mmap, AUDIT_ARCH_X86_64, 0, {0, 0, PROT_READ | PROT_WRITE, MAP_SHARED}},
      {SYS_socket, AUDIT_ARCH_X86_64, 0, {AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK}},
  };
  for (const int number : {kClone3,
                           kRseq,
                           SYS_brk,
                           SYS_clock_gettime,
                           SYS_clock_nanosleep,
                           SYS_close,
                           SYS_connect,
                           SYS_exit,
                           SYS_fcntl,
                           SYS_fstat,
                           SYS_ftruncate,
                           SYS_futex,
                           SYS_getcwd,
                           SYS_geteuid,
                           SYS_getpid,
                           SYS_getppid,
                           SYS_getrandom,
                           SYS_getsockopt,
                           SYS_gettid,
                           SYS_lstat,
                           SYS_madvise,
                           SYS_memfd_create,
                           SYS_mincore,
                           SYS_mprotect,
                           SYS_mremap,
                           SYS_munmap,
                           SYS_nanosleep,
                           SYS_newfstatat,
                           SYS_openat,
                           SYS_pipe2,
                           SYS_poll,
                           SYS_prctl,
                           SYS_pread64,
                           SYS_prlimit64,
                           SYS_read,
                           SYS_readlink,
                           SYS_restart_syscall,
                           SYS_rt_sigaction,
                           SYS_rt_sigprocmask,
                           SYS_sched_getaffinity,
                           SYS_sched_yield,
                           SYS_sendmsg,
                           SYS_set_robust_list,
                           SYS_stat,
                           SYS_time,
                           SYS_write}) {
    calls.push_back({number, AUDIT_ARCH_X86_64});
  }
  return calls;
}

/// Runs the instructions that libseccomp writes. Any other counts as fatal.
bool survives(const std::vector<sock_filter>& filter, const seccomp_data& call) {
  const auto words = std::bit_cast<std::array<std::uint32_t, sizeof call / 4>>(call);
  std::uint32_t value = 0;
  for (std::size_t at = 0; at < filter.size(); ++at) {
    const auto [code, if_true, if_false, operand] = filter[at];
    switch (code) {
      case BPF_LD | BPF_W | BPF_ABS:
        value = words.at(operand / 4);
        break;
      case BPF_ALU | BPF_AND:
        value &= operand;
        break;
      case BPF_JMP | BPF_JA:
        at += operand;
        break;
      case BPF_JMP | BPF_JEQ:
        at += value == operand ? if_true : if_false;
        break;
      case BPF_JMP | BPF_JGT:
        at += value > operand ? if_true : if_false;
        break;
      case BPF_JMP | BPF_JGE:
        at += value >= operand ? if_true : if_false;
        break;
      case BPF_JMP | BPF_JSET:
        at += (value & operand) != 0 ? if_true : if_false;
        break;
      case BPF_RET: {
        const std::uint32_t action = operand & SECCOMP_RET_ACTION_FULL;
        // The stub could not give a thread its mask or its wait back without these two.
        const bool may_fail = call.nr != SYS_rt_sigprocmask && call.nr != SYS_restart_syscall;
        return action == SECCOMP_RET_ALLOW || action == SECCOMP_RET_LOG ||
               (action == SECCOMP_RET_ERRNO && may_fail);
      }
      default:
        return false;
    }
  }
  return false;
}

}  // namespace

bool seccomp_lets_us_in(const Tracee& thread) {
  const ProcStatus theirs(thread.id());
  const ProcStatus ours(getpid());
  const int mode = theirs.number("Seccomp");
  if (mode != SECCOMP_MODE_FILTER) return mode == SECCOMP_MODE_DISABLED;
  // A filtered process may not read filters. As many as ours means the container's, which we share.
  if (ours.number("Seccomp") == mode) {
    return theirs.number("Seccomp_filters") == ours.number("Seccomp_filters");
  }
  for (long index = 0;; ++index) {
    std::vector<sock_filter> filter(BPF_MAXINSNS);
    const long length = ptrace(PTRACE_SECCOMP_GET_FILTER, thread.id(), index, filter.data());
    if (length < 0) return errno == ENOENT;
    filter.resize(static_cast<std::size_t>(length));
    const auto passes = [&](const seccomp_data& call) { return survives(filter, call); };
    if (!std::ranges::all_of(calls_of_ours(), passes)) return false;
  }
}

}  // namespace optap::tools
