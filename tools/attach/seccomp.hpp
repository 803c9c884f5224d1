#pragma once

#include "tools/attach/tracee.hpp"

namespace optap::tools {

/// False if a seccomp filter might end the process for a system call of optap's.
bool seccomp_lets_us_in(const Tracee& thread);

}  // namespace optap::tools
