#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "tools/attach/remote_elf.hpp"
#include "tools/attach/unwinder.hpp"

namespace optap::tools {

/// Tells whether a stopped thread could call pthread_create, which allocates memory and takes
/// locks of glibc's. It could if the program's own code might have made that call there.
class SafePoints {
 public:
  /// `stub` is where an earlier attach may still be at work.
  SafePoints(const RemoteImage& image, pid_t thread, AddressRange stub);

  /// Returns what the thread is in the middle of, such as "malloc", or nothing at a safe point.
  std::optional<std::string_view> why_unsafe(const user_regs_struct& registers, bool is_main);

 private:
  enum class Code { program, program_with_malloc, allocator, glibc, loader };
  struct Region {
    AddressRange range;
    Code code;
  };

  [[nodiscard]] Code code_at(std::uint64_t address) const;
  [[nodiscard]] bool holds_no_lock(std::span<const std::uint64_t> glibc_frames,
                                   const user_regs_struct& registers) const;

  RemoteUnwinder unwinder_;
  std::vector<Region> regions_;
  /// These are memcpy and the like, in which a thread may spend nearly all its time.
  std::vector<AddressRange> string_routines_;
  /// Through these the program waits for locks of its own.
  std::vector<AddressRange> lock_routines_;
};

}  // namespace optap::tools
