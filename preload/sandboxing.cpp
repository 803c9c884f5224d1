/// Intercepts the functions of libc through which a job confines itself.
///
/// Under a filter, even asking whether there is one may be fatal. So optap reads each filter on its
/// way to the kernel, and makes beforehand the calls that it will not be able to make afterwards.
/// And the kernel refuses some namespaces to a process with a second thread, so optap's ends first.
#include "preload/sandboxing.hpp"

#include <dlfcn.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <bit>
#include <cerrno>
#include <cstdarg>
#include <cstdlib>
#include <optional>
#include <tuple>

#include "formats/wire/seccomp.hpp"
#include "preload/base/errno_guard.hpp"
#include "preload/base/loaded_objects.hpp"
#include "preload/base/sandbox.hpp"
#include "preload/base/symbol_loader.hpp"
#include "preload/session/control_thread.hpp"
#include "preload/stacks/native_unwinder.hpp"
#include "preload/transport/thread_ring.hpp"

namespace optap::preload {
namespace {

using wire::FilterLeaves;

/// Holds a system call's number and arguments.
using Call = std::array<long, 7>;

/// Holds the functions to which a call is passed on. Both are null until our constructor has run.
struct NextFunctions {
  std::atomic<long (*)(long, ...)> syscall{nullptr};
  std::atomic<int (*)(int, ...)> prctl{nullptr};
};
constinit NextFunctions next_library;
constinit NextFunctions libc_itself;

// An allocator may call while it starts, when looking a function up would call it again.
long call_kernel(const Call& call) {
#ifdef __aarch64__
  register long number asm("x8") = call[0];
  register long first asm("x0") = call[1];
  register long second asm("x1") = call[2];
  register long third asm("x2") = call[3];
  register long fourth asm("x3") = call[4];
  register long fifth asm("x4") = call[5];
  register long sixth asm("x5") = call[6];
  asm volatile("svc 0"
               : "+r"(first)
               : "r"(number), "r"(second), "r"(third), "r"(fourth), "r"(fifth), "r"(sixth)
               : "memory");
  const long result = first;
#else
  long result = call[0];
  asm volatile("mov %4, %%r10; mov %5, %%r8; mov %6, %%r9; syscall"
               : "+a"(result)
               : "D"(call[1]), "S"(call[2]), "d"(call[3]), "m"(call[4]), "m"(call[5]), "m"(call[6])
               : "rcx", "r8", "r9", "r10", "r11", "memory");
#endif
  if (result >= 0 || result < -4095) return result;
  errno = static_cast<int>(-result);
  return -1;
}

/// Returns nothing unless the call sets a filter. libseccomp tries flags out in calls that must
/// fail.
std::optional<FilterLeaves> filter_set_by(const Call& call) {
  const bool by_prctl = call[0] == SYS_prctl && static_cast<int>(call[1]) == PR_SET_SECCOMP;
  if (!by_prctl && call[0] != SYS_seccomp) [[likely]] {
    return std::nullopt;
  }
  const auto mode = static_cast<int>(by_prctl ? call[2] : call[1]);
  const auto* const program = std::bit_cast<const sock_fprog*>(call[3]);
  const bool is_strict = by_prctl ? mode == SECCOMP_MODE_STRICT
                                  : mode == SECCOMP_SET_MODE_STRICT &&
                                        static_cast<int>(call[2]) == 0 && program == nullptr;
  if (is_strict) return FilterLeaves::nothing;
  if (mode != (by_prctl ? SECCOMP_MODE_FILTER : SECCOMP_SET_MODE_FILTER) || program == nullptr ||
      program->filter == nullptr || program->len == 0)
    return std::nullopt;
  return wire::judge_filter({program->filter, program->len});
}

void prepare_for(FilterLeaves leaves) {
  const ErrnoGuard keep_errno;
  mark_filter_as_known();
  if (is_in_session() && leaves == FilterLeaves::nothing) {
    report_untraced(wire::Untraced::sandboxed);
    stop_tracing();
  } else if (is_in_session() && !is_sandboxed()) {
    this_threads_ring();
    // A thread of ours would either be killed by the filter, or be a way around it.
    stop_control_thread();
    if (leaves == FilterLeaves::recording)
      native::stop("the job has set a seccomp filter that libunwind might not survive");
  }
  if (leaves != FilterLeaves::everything) set_sandboxed(true);
}

template <class Forward>
long watch(const Call& call, const Forward& forward) {
  if (call[0] == SYS_unshare || call[0] == SYS_setns) [[unlikely]] {
    stop_control_thread();
  }
  const std::optional<FilterLeaves> leaves = filter_set_by(call);
  if (!leaves) [[likely]] {
    return forward();
  }
  const bool was_sandboxed = is_sandboxed();
  prepare_for(*leaves);
  const long result = forward();
  if (result < 0) {
    if (!was_sandboxed) set_sandboxed(false);
  } else if (char* const session = std::getenv(wire::kSessionVariable);
             is_sandboxed() && session != nullptr && *session != '\0') {
    *session = wire::kSandboxedSession;
  }
  return result;
}

long pass_call(const NextFunctions& next, const Call& call) {
  return watch(call, [&] {
    auto* const function = next.syscall.load(std::memory_order_relaxed);
    return function != nullptr ? std::apply(function, call) : call_kernel(call);
  });
}

long pass_syscall(const NextFunctions& next, long number, std::va_list arguments) {
  Call call{number};
  for (long& argument : std::span(call).subspan(1)) argument = va_arg(arguments, long);
  return pass_call(next, call);
}

int pass_unshare(int flags) {
  return static_cast<int>(pass_call(next_library, {SYS_unshare, flags}));
}

int pass_setns(int file, int kind) {
  return static_cast<int>(pass_call(next_library, {SYS_setns, file, kind}));
}

int pass_prctl(const NextFunctions& next, int option, std::va_list arguments) {
  Call call{SYS_prctl, option};
  for (long& argument : std::span(call).subspan(2, 4)) argument = va_arg(arguments, long);
  return static_cast<int>(watch(call, [&] {
    auto* const function = next.prctl.load(std::memory_order_relaxed);
    return function != nullptr ? function(option, call[2], call[3], call[4], call[5])
                               : call_kernel(call);
  }));
}

/// Takes the variable arguments of one of libc's functions to `Pass`.
template <auto Pass, const NextFunctions& To, class Number>
Number entry(Number first, ...) {  // NOLINT(cert-dcl50-cpp)
  std::va_list arguments;
  va_start(arguments, first);
  const Number result = Pass(To, first, arguments);
  va_end(arguments);
  return result;
}

/// Has libc's own table of symbols lead to `ours`, once any `original` holds what it led to.
template <class Function>
void redirect(const Symbols& libc, const char* name, Function* ours,
              std::atomic<Function*>* original = nullptr) {
  void* function = nullptr;
  void* found = nullptr;
  Dl_info info{};
  if (!libc.find(function, name) || dladdr1(function, &info, &found, RTLD_DL_SYMENT) == 0 ||
      info.dli_sname == nullptr || std::string_view(info.dli_sname) != name)
    return;
  if (original != nullptr) *original = reinterpret_cast<Function*>(function);
  ElfW(Addr) & value = static_cast<ElfW(Sym)*>(found)->st_value;
  overwrite(value, value + reinterpret_cast<std::uintptr_t>(ours) -
                       reinterpret_cast<std::uintptr_t>(function));
}

}  // namespace

void watch_for_sandboxing() {
  if (next_library.syscall == nullptr) {
    next_library.syscall = reinterpret_cast<long (*)(long, ...)>(dlsym(RTLD_NEXT, "syscall"));
    next_library.prctl = reinterpret_cast<int (*)(int, ...)>(dlsym(RTLD_NEXT, "prctl"));
  }
  if (find_session() == nullptr || is_sandboxed() || libc_itself.syscall != nullptr) return;
  const Symbols libc = Symbols::of_loaded("libc.so.6");
  redirect(libc, "syscall", &entry<pass_syscall, libc_itself, long>, &libc_itself.syscall);
  redirect(libc, "prctl", &entry<pass_prctl, libc_itself, int>, &libc_itself.prctl);
  redirect(libc, "unshare", &pass_unshare);
  redirect(libc, "setns", &pass_setns);
}

}  // namespace optap::preload

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

extern "C" [[gnu::visibility("default")]] long syscall(long number, ...) noexcept {
  std::va_list arguments;
  va_start(arguments, number);
  const long result = optap::preload::pass_syscall(optap::preload::next_library, number, arguments);
  va_end(arguments);
  return result;
}

extern "C" [[gnu::visibility("default")]] int prctl(int option, ...) noexcept {
  std::va_list arguments;
  va_start(arguments, option);
  const int result = optap::preload::pass_prctl(optap::preload::next_library, option, arguments);
  va_end(arguments);
  return result;
}

extern "C" [[gnu::visibility("default")]] int unshare(int flags) noexcept {
  return optap::preload::pass_unshare(flags);
}

extern "C" [[gnu::visibility("default")]] int setns(int file, int kind) noexcept {
  return optap::preload::pass_setns(file, kind);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
