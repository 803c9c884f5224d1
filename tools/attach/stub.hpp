/// The stub is the machine code that runs in the target. This header has the data that it reads.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "tools/attach/remote_elf.hpp"
#include "tools/attach/tracee.hpp"

namespace optap::tools {

/// This blocks all signals but one: glibc's setuid waits for it while it holds a lock that we need.
inline constexpr std::uint64_t kStubSignalMask = ~(1ULL << (33 - 1));

/// The stub restores the borrowed thread from this, which lies right below the thread's red zone.
struct SavedThread {
  static constexpr std::uint64_t kRedZoneBytes = 128;

  std::uint64_t signal_mask;
  std::uint64_t rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15;
  std::uint64_t flags, rip;
};

/// The request lies `kOffset` into the memory that the stub maps, above the stub's stack.
struct StubRequest {
  static constexpr std::uint64_t kOffset = 128 << 10;

  /// This is written last.
  std::uint64_t is_complete;
  std::uint64_t errno_location, pthread_create, pthread_detach, register_atfork, cxa_finalize;
  std::uint64_t dlopen, dlsym, dlerror;
  std::array<char, 56> entry;
  std::array<char, 4096> library;
  std::array<char, 12160> argument;
};
static_assert(sizeof(StubRequest) == 16 << 10);

/// The stub lives in the unused end of the last code page of one of the target's objects.
class Stub {
 public:
  /// Returns nothing if no object has room.
  static std::optional<Stub> place_in(const RemoteImage& image);

  /// Every attach finds the same place and writes the same bytes, so it stays there.
  bool install(const RemoteMemory& memory, Tracee& through) const;

  /// While the library loads, a fork waits a little for it, until this time since 1970.
  void hold_forks_until(std::time_t time, Tracee& through) const;

  [[nodiscard]] AddressRange extent() const;

  /// The borrowed thread starts here, with its stack pointer at a SavedThread.
  [[nodiscard]] std::uint64_t entry() const { return begin_; }

  /// The tracer acts at the three addresses below, each of which follows a system call. Here the
  /// borrowed thread's rax is the new memory, which needs a request.
  [[nodiscard]] std::uint64_t mapped() const;
  /// Here its r13 is pthread_create's result. Only its registers and mask remain to be restored.
  [[nodiscard]] std::uint64_t finished() const;
  /// Here the new thread's r14 is dlerror's text. If that is null, r13 is the entry point's result.
  [[nodiscard]] std::uint64_t loaded() const;

 private:
  explicit Stub(std::uint64_t begin) : begin_(begin) {}

  std::uint64_t begin_;
};

}  // namespace optap::tools
