#include "tools/launch/signal_relay.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "tools/launch/process_setup.hpp"

namespace optap::tools {
namespace {

/// A scheduler signals the processes of a job one by one, which may take this long.
constexpr timespec kWitnessWait{.tv_sec = 0, .tv_nsec = 20'000'000};
constexpr int kWitnessTimeoutMs = 1000;

sigset_t only(int number) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, number);
  return set;
}

void raise_with_default_action(int number) {
  static_cast<void>(signal(number, SIG_DFL));
  const sigset_t set = only(number);
  static_cast<void>(raise(number));
  sigprocmask(SIG_UNBLOCK, &set, nullptr);
  sigprocmask(SIG_BLOCK, &set, nullptr);
}

bool pass_terminal_to(pid_t group) {
  const wire::UniqueFd terminal(open("/dev/tty", O_RDWR | O_CLOEXEC));
  return terminal && tcgetpgrp(terminal.get()) == getpgrp() &&
         tcsetpgrp(terminal.get(), group) == 0;
}

/// With every signal blocked, answers whether the one asked about is pending, and clears it.
[[noreturn]] void run_witness(pid_t launcher, const wire::UniqueFd& link) {
  die_with(launcher);
  set_process_title("signal-witness");
  release_inherited_descriptors(false);
  for (int number = 0; recv(link.get(), &number, sizeof number, 0) > 0;) {
    const sigset_t set = only(number);
    const bool had = sigtimedwait(&set, nullptr, &kWitnessWait) == number;
    send(link.get(), &had, sizeof had, MSG_NOSIGNAL);
  }
  _exit(0);
}

}  // namespace

SignalRelay::SignalRelay() {
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, &original_mask_);
  // With SIGCHLD ignored, the job's status would be thrown away.
  const struct sigaction standard{};
  sigaction(SIGCHLD, &standard, &original_child_action_);
  signals_ = wire::UniqueFd(signalfd(-1, &all, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!signals_)
    throw std::system_error(errno, std::generic_category(), "cannot watch for signals");

  auto [ours, theirs] = make_socket_pair();
  const pid_t launcher = getpid();
  witness_ = fork_or_throw();
  if (witness_ == 0) run_witness(launcher, theirs);
  witness_link_ = std::move(ours);
}

SignalRelay::~SignalRelay() {
  dismiss_witness();
}

void SignalRelay::restore() const {
  sigaction(SIGCHLD, &original_child_action_, nullptr);
  sigprocmask(SIG_SETMASK, &original_mask_, nullptr);
}

std::optional<signalfd_siginfo> SignalRelay::take() {
  signalfd_siginfo signal{};
  if (read(signals_.get(), &signal, sizeof signal) != sizeof signal) return std::nullopt;
  return signal;
}

void SignalRelay::forward(const signalfd_siginfo& signal, pid_t job) {
  const auto number = static_cast<int>(signal.ssi_signo);
  const auto sender = static_cast<pid_t>(signal.ssi_pid);
  if (number == SIGCHLD || sender == getpid()) return;
  // A job that has left the group gets nothing through it. One that signals its parent does not
  // mean itself.
  const bool reached_job = witness_had(number) && getpgid(job) == getpgrp();
  if (!reached_job && sender != job) kill(job, number);

  if (number == SIGTSTP || number == SIGTTIN || number == SIGTTOU) stop_signal_ = number;
  if (number == SIGCONT) stop_signal_ = 0;
  follow_stop();
}

void SignalRelay::follow_job(pid_t job, int wait_status) {
  job_stopped_ = WIFSTOPPED(wait_status);
  // Without us the job would have led this group, and its setpgrp() would have changed nothing.
  const bool left_our_group = getpgid(job) == job && getpgrp() == getpid();
  if (job_stopped_ && left_our_group && WSTOPSIG(wait_status) != SIGSTOP) {
    if (WSTOPSIG(wait_status) != SIGTSTP && pass_terminal_to(job)) {
      job_stopped_ = false;
      killpg(job, SIGCONT);
    } else {
      stop_signal_ = WSTOPSIG(wait_status);
    }
  }
  follow_stop();
}

void SignalRelay::end_like(int wait_status) {
  dismiss_witness();
  if (!WIFSIGNALED(wait_status)) _exit(WEXITSTATUS(wait_status));
  prctl(PR_SET_DUMPABLE, 0);  // A core of ours would replace the job's.
  raise_with_default_action(WTERMSIG(wait_status));
  _exit(128 + WTERMSIG(wait_status));  // The first process of a container cannot signal itself.
}

bool SignalRelay::witness_had(int number) const {
  pollfd answer{witness_link_.get(), POLLIN, 0};
  bool had = false;
  while (recv(witness_link_.get(), &had, sizeof had, MSG_DONTWAIT) > 0) {
    // This answer came too late for its question.
  }
  return send(witness_link_.get(), &number, sizeof number, MSG_NOSIGNAL) > 0 &&
         poll(&answer, 1, kWitnessTimeoutMs) > 0 &&
         recv(witness_link_.get(), &had, sizeof had, MSG_DONTWAIT) > 0 && had;
}

void SignalRelay::dismiss_witness() {
  if (witness_ == 0) return;
  kill(witness_, SIGKILL);
  waitpid(std::exchange(witness_, 0), nullptr, 0);
}

// A job that someone stopped by its own pid will be continued by that pid, and we would not be.
void SignalRelay::follow_stop() {
  if (!job_stopped_ || stop_signal_ == 0) return;
  job_stopped_ = false;
  raise_with_default_action(std::exchange(stop_signal_, 0));
}

}  // namespace optap::tools
