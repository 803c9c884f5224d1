#include "tools/attach/tracee.hpp"

#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>
#include <utility>

namespace optap::tools {
namespace {

/// Marks a stop at a system call with a number that is no signal's.
constexpr long kTraceOptions = PTRACE_O_TRACESYSGOOD;
constexpr int kCallStop = SIGTRAP | 0x80;

}  // namespace

std::optional<Tracee> Tracee::seize(pid_t thread) {
  if (ptrace(PTRACE_SEIZE, thread, nullptr, kTraceOptions) != 0) return std::nullopt;
  return Tracee(thread);
}

Tracee::Tracee(Tracee&& other) noexcept
    : id_(std::exchange(other.id_, 0)), stopped_(other.stopped_), signal_(other.signal_) {}

Tracee& Tracee::operator=(Tracee&& other) noexcept {
  std::swap(id_, other.id_);
  std::swap(stopped_, other.stopped_);
  std::swap(signal_, other.signal_);
  return *this;
}

Tracee::~Tracee() {
  if (id_ != 0) ptrace(PTRACE_DETACH, id_, nullptr, long{signal_});
}

Tracee::Stop Tracee::wait(Deadline deadline) {
  using namespace std::chrono_literals;
  const auto begin = std::chrono::steady_clock::now();
  siginfo_t report{};
  // Without WNOWAIT the kernel would forget the signal, and it would be lost if we died.
  constexpr int kHow = WEXITED | WSTOPPED | WNOHANG | __WALL;
  while (report.si_pid == 0) {
    if (waitid(P_PID, id_, &report, kHow | WNOWAIT) != 0) return Stop::ended;
    const auto now = std::chrono::steady_clock::now();
    if (report.si_pid == 0 && now > deadline) return Stop::late;
    if (report.si_pid == 0) std::this_thread::sleep_for(10us + (now - begin) / 16);
  }
  if (report.si_code != CLD_TRAPPED) {
    waitid(P_PID, id_, &report, kHow);  // An exec in another thread waits for this.
    id_ = 0;
    return Stop::ended;
  }
  stopped_ = true;
  const int signal = report.si_status & 0xff;
  const int event = report.si_status >> 8;
  if (signal == kCallStop) return Stop::call;
  if (event == PTRACE_EVENT_CLONE) return Stop::cloned;
  if (event == PTRACE_EVENT_STOP) return signal == SIGTRAP ? Stop::interrupted : Stop::job_control;
  signal_ = signal;
  return Stop::signal;
}

Tracee::Stop Tracee::interrupt(Deadline deadline) {
  ptrace(PTRACE_INTERRUPT, id_, nullptr, nullptr);
  if (std::exchange(stopped_, false)) {
    ptrace(PTRACE_CONT, id_, nullptr, long{std::exchange(signal_, 0)});
  }
  return wait(deadline);
}

Tracee::Stop Tracee::step(Deadline deadline) {
  stopped_ = false;
  ptrace(PTRACE_SYSCALL, id_, nullptr, long{std::exchange(signal_, 0)});
  return wait(deadline);
}

void Tracee::follow_clones(bool follow) {
  ptrace(PTRACE_SETOPTIONS, id_, nullptr, kTraceOptions | (follow ? PTRACE_O_TRACECLONE : 0));
}

Tracee Tracee::clone() {
  unsigned long thread = 0;
  ptrace(PTRACE_GETEVENTMSG, id_, nullptr, &thread);
  return Tracee(static_cast<pid_t>(thread));
}

user_regs_struct Tracee::registers() const {
  user_regs_struct registers{};
  ptrace(PTRACE_GETREGS, id_, nullptr, &registers);
  return registers;
}

bool Tracee::set_registers(const user_regs_struct& registers) {
  return ptrace(PTRACE_SETREGS, id_, nullptr, &registers) == 0;
}

std::optional<std::uint64_t> Tracee::signal_mask() const {
  std::uint64_t mask = 0;
  if (ptrace(PTRACE_GETSIGMASK, id_, sizeof mask, &mask) != 0) return std::nullopt;
  return mask;
}

void Tracee::set_signal_mask(std::uint64_t mask) {
  ptrace(PTRACE_SETSIGMASK, id_, sizeof mask, &mask);
}

bool Tracee::write(std::uint64_t address, std::span<const std::byte> bytes) {
  const iovec here{const_cast<std::byte*>(bytes.data()), bytes.size()};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): an address in the other process.
  const iovec there{reinterpret_cast<void*>(address), bytes.size()};
  return process_vm_writev(id_, &here, 1, &there, 1, 0) == static_cast<ssize_t>(bytes.size());
}

bool Tracee::force(std::uint64_t address, std::uint64_t word) {
  return ptrace(PTRACE_POKETEXT, id_, address, word) == 0;
}

}  // namespace optap::tools
