#pragma once

#include <sys/user.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "tools/attach/remote_elf.hpp"

namespace optap::tools {

/// Walks the stack of a stopped thread of another process.
class RemoteUnwinder {
 public:
  /// Opens every object's unwind tables, so that no thread has to wait for that.
  RemoteUnwinder(const RemoteImage& image, pid_t thread);
  RemoteUnwinder(const RemoteUnwinder&) = delete;
  RemoteUnwinder& operator=(const RemoteUnwinder&) = delete;
  ~RemoteUnwinder();

  /// Returns an address inside each frame's current instruction, innermost first.
  std::vector<std::uint64_t> walk(const user_regs_struct& registers);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace optap::tools
