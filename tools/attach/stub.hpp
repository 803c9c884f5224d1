/// The machine code that runs in the target, and the data that it reads. See stub.cpp.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "tools/attach/remote_elf.hpp"
#include "tools/attach/tracee.hpp"

namespace optap::tools {

/// All signals but the one by which glibc's setuid reaches each thread, holding a lock we need.
inline constexpr std::uint64_t kStubSignalMask = ~(1ULL << (33 - 1));

/// How the stub puts the borrowed thread back. It goes right below the thread's red zone.
struct SavedThread {
  static constexpr std::uint64_t kRedZoneBytes = 128;

  std::uint64_t signal_mask;
  std::uint64_t rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15;
  std::uint64_t flags, rip;
};

/// It goes `kOffset` into the memory that the stub maps, above the stub's stack.
struct StubRequest {
  static constexpr std::uint64_t kOffset = 128 << 10;

  /// Written last.
  std::uint64_t is_complete;
  std::uint64_t errno_location, pthread_create, pthread_detach, register_atfork, cxa_finalize;
  std::uint64_t dlopen, dlsym, dlerror;
  std::array<char, 56> entry;
  std::array<char, 4096> library;
  std::array<char, 12160> argument;
};
static_assert(sizeof(StubRequest) == 16 << 10);

/// The stub's place in a target: the unused end of the last page of some object's code.
class Stub {
 public:
  /// Absent if no object has room.
  static std::optional<Stub> place_in(const RemoteImage& image);

  /// Every attach finds the same place and writes the same bytes, so it stays there.
  bool install(const RemoteMemory& memory, Tracee& through) const;

  /// While the library loads, a fork waits a little for it, until this time since 1970.
  void hold_forks_until(std::time_t time, Tracee& through) const;

  [[nodiscard]] AddressRange extent() const;

  /// Where the borrowed thread starts, with its stack pointer at a SavedThread.
  [[nodiscard]] std::uint64_t entry() const { return begin_; }

  /// The addresses after three system calls, at which a tracer has something to do.
  /// Borrowed thread: rax is the new memory, which wants a request.
  [[nodiscard]] std::uint64_t mapped() const;
  /// Borrowed thread: r13 is pthread_create's result. Only registers and mask are not back yet.
  [[nodiscard]] std::uint64_t finished() const;
  /// New thread: r14 is dlerror's text, or null, and then r13 is the entry's result.
  [[nodiscard]] std::uint64_t loaded() const;

 private:
  explicit Stub(std::uint64_t begin) : begin_(begin) {}

  std::uint64_t begin_;
};

}  // namespace optap::tools
