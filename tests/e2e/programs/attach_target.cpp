/// Does one awkward thing, named by its argument, and aborts if it notices any harm.
/// It prints "ready", goes on until SIGTERM, and then prints how many SIGRTMIN it got.
#include <alloca.h>
#include <dlfcn.h>
#include <link.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cassert>
#include <cerrno>
#include <cfenv>
#include <csignal>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <thread>
#include <vector>

// Fills every register, the red zone and the direction flag, and traps if any changes.
asm(R"(
  .text
hold_registers:
  .cfi_startproc
  .irp r, rbx, rbp, r12, r13, r14, r15
  push %\r
  .cfi_adjust_cfa_offset 8
  .cfi_rel_offset %\r, 0
  .endr
  .macro each_register instruction, then
  .set value, 1000
  .irp r, %rax,%rbx,%rcx,%rdx,%rsi,%rdi,%rbp,%r8,%r9,%r10,%r11,%r12,%r13,%r14,%r15,-8(%rsp),-128(%rsp)
  \instruction $value, \r
  \then
  .set value, value + 1
  .endr
  .endm
  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
  vmovdqu pattern + \n(%rip), %ymm\n
  .endr
  each_register movq
  std
1:
  each_register cmpq, "jne 2f"
  cmpl $0, told_to_end(%rip)
  je 1b
  pushf
  pop %rax
  cld
  bt $10, %rax
  jnc 2f
  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
  vxorps pattern + \n(%rip), %ymm\n, %ymm\n
  vptest %ymm\n, %ymm\n
  jnz 2f
  .endr
  .irp r, r15, r14, r13, r12, rbp, rbx
  pop %\r
  .endr
  ret
2:
  ud2
pattern:
  .ascii "Each vector register holds its own part of this text."
  .cfi_endproc
)");

extern "C" {
void hold_registers();
volatile std::sig_atomic_t told_to_end = 0;
}

namespace {

volatile std::sig_atomic_t signals = 0;

void say_ready() {
  assert(write(STDOUT_FILENO, "ready\n", 6) == 6);
}

void registers() {
  std::fesetround(FE_UPWARD);
  say_ready();
  errno = EDOM;
  hold_registers();
  assert(errno == EDOM && std::fegetround() == FE_UPWARD);
}

template <void (*Step)()>
void repeat() {
  say_ready();
  while (told_to_end == 0) Step();
}

void allocate() {
  static std::array<char*, 64> blocks{};
  static unsigned turn = 0;
  char*& block = blocks[++turn % blocks.size()];
  assert(block == nullptr || *block == static_cast<char>(turn - blocks.size()));
  std::free(block);
  block = static_cast<char*>(std::malloc(2000 + turn * 7919 % 5000));
  *block = static_cast<char>(turn);
}

void fill_memory() {
  static std::vector<char> block(64 << 20);
  std::memset(block.data(), signals, block.size());
}

void load_library() {
  void* const library = dlopen("libresolv.so.2", RTLD_NOW);
  assert(library != nullptr && dlclose(library) == 0);
  for (volatile int work = 0; work < 10'000;) work = work + 1;
}

/// A child that is made in the middle of a dlopen has a loader that stays in that state.
void fork_and_check() {
  static const auto* const loader = static_cast<r_debug*>(dlsym(RTLD_DEFAULT, "_r_debug"));
  const pid_t child = fork();
  if (child == 0) _exit(loader->r_state != r_debug::RT_CONSISTENT);
  int status = 0;
  while (waitpid(child, &status, 0) < 0) assert(errno == EINTR);
  assert(status == 0);
}

/// The call may only end by a signal that the program got.
template <int (*Call)()>
void wait_in() {
  const int before = signals;
  assert(Call() == -1 && errno == EINTR && (signals != before || told_to_end != 0));
}

int sleep_long() {
  const timespec hour{3600, 0};
  return nanosleep(&hour, nullptr);
}

int read_input() {
  char byte = 0;
  return static_cast<int>(read(STDIN_FILENO, &byte, 1));
}

int wait_for_events() {
  static const int events = epoll_create1(0);
  epoll_event event{};
  return epoll_wait(events, &event, 1, -1);
}

/// Takes signals only inside the call, so none can slip in between a check and the wait.
void poll_with_mask() {
  sigset_t all;
  sigset_t open;
  sigset_t after;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, &open);
  const int before = signals;
  if (told_to_end == 0) {
    assert(ppoll(nullptr, 0, nullptr, &open) == -1 && (signals != before || told_to_end != 0));
  }
  sigprocmask(SIG_SETMASK, &open, &after);
  assert(sigismember(&after, SIGINT) == 1);
}

void write_to_full_pipe() {
  std::array<int, 2> ends{};
  const std::vector<char> block(1 << 20);
  assert(pipe(ends.data()) == 0 && write(ends[1], block.data(), block.size()) > 0);
  assert(told_to_end != 0);
}

void stay_in_handler() {
  std::signal(SIGUSR1, [](int) { repeat<wait_in<sleep_long>>(); });
  std::raise(SIGUSR1);
}

int finish() {
  sigset_t mask;
  pthread_sigmask(SIG_SETMASK, nullptr, &mask);
  assert(sigismember(&mask, SIGUSR2) == 1 && sigismember(&mask, SIGINT) == 0);
  std::printf("%d\n", signals);
  return 0;
}

/// The main thread exits. The other has one KiB of stack left.
void small_stack() {
  constexpr std::size_t kStack = 64 << 10;
  const auto run = [](void*) -> void* {
    pthread_attr_t own;
    void* bottom = nullptr;
    std::size_t size = 0;
    pthread_getattr_np(pthread_self(), &own);
    pthread_attr_getstack(&own, &bottom, &size);
    static const std::vector<char> for_signals(kStack);
    const stack_t alternate{const_cast<char*>(for_signals.data()), 0, kStack};
    sigaltstack(&alternate, nullptr);
    [&]() __attribute__((noinline)) {
      constexpr std::size_t kLeft = 1024;
      const auto room = static_cast<char*>(__builtin_frame_address(0)) - static_cast<char*>(bottom);
      *static_cast<volatile char*>(alloca(room - kLeft)) = 0;
      repeat<wait_in<sleep_long>>();
    }();
    std::exit(finish());
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStack);
  pthread_t thread{};
  assert(pthread_create(&thread, &attributes, run, nullptr) == 0);
  pthread_exit(nullptr);
}

/// A thread that is safe to borrow, while the main one is where nothing may be loaded.
void wait_beside_idle_thread() {
  std::thread([] {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, nullptr);
    say_ready();
    sleep_long();
  }).detach();
  while (told_to_end == 0) wait_in<sleep_long>();
}

void stay_in_exit() {
  std::atexit(wait_beside_idle_thread);
}

template <int kFatalCall>
void under_seccomp() {
  std::array<sock_filter, 4> filter{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kFatalCall, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog program{filter.size(), filter.data()};
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  assert(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
  repeat<wait_in<sleep_long>>();
}

void handle(int number, void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_ONSTACK;
  sigaction(number, &action, nullptr);
}

void set_up(int, char** words, char**) {
  sigset_t mask;
  sigemptyset(&mask);
  sigaddset(&mask, SIGUSR2);
  sigprocmask(SIG_SETMASK, &mask, nullptr);
  handle(SIGTERM, [](int) { told_to_end = 1; });
  handle(SIGRTMIN, [](int) { signals = signals + 1; });
  if (std::strcmp(words[1], "starting") == 0) wait_beside_idle_thread();
}

// The loader calls this before the constructors of the libraries.
[[gnu::used, gnu::section(".preinit_array")]] constexpr auto kSetUp = set_up;

}  // namespace

int main(int, char** words) {
  const std::map<std::string, void (*)()> modes{
      {"registers", registers},
      {"malloc", repeat<allocate>},
      {"memset", repeat<fill_memory>},
      {"dlopen", repeat<load_library>},
      {"fork", repeat<fork_and_check>},
      {"nanosleep", repeat<wait_in<sleep_long>>},
      {"read", repeat<wait_in<read_input>>},
      {"epoll_wait", repeat<wait_in<wait_for_events>>},
      {"ppoll", repeat<poll_with_mask>},
      {"write", repeat<write_to_full_pipe>},
      {"handler", stay_in_handler},
      {"starting", [] {}},
      {"exiting", stay_in_exit},
      {"small_stack", small_stack},
      {"seccomp_spares", under_seccomp<SYS_reboot>},
      {"seccomp_kills", under_seccomp<SYS_memfd_create>},
      {"seccomp_kills_limits", under_seccomp<SYS_prlimit64>},
  };
  modes.at(words[1])();
  return finish();
}
