/// The injector loads a library into a running process. docs/reference/attach.md explains how.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <filesystem>
#include <string>

#include "tools/attach/target_access.hpp"

namespace optap::tools {

struct Injection {
  /// No thread of the target was paused for longer than this.
  std::chrono::nanoseconds paused;
  /// `optap_attach` returned this.
  int result;
};

/// Has a new thread of `pid` load `library`, if it is not loaded yet, and call its
/// `int optap_attach(const char* argument)`. That thread blocks all signals, and ends afterwards.
///
/// A refusal is a std::runtime_error with cause and remedy. If the target's loader is stuck, the
/// call may still be made after the refusal, as it may if this process is killed.
Injection inject(pid_t pid, const std::filesystem::path& library, const std::string& argument);

}  // namespace optap::tools
