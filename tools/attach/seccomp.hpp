#pragma once

#include "tools/attach/tracee.hpp"

namespace optap::tools {

/// False if a seccomp filter might end the process for a system call of optap's.
bool seccomp_allows_attach(const Tracee& thread);

}  // namespace optap::tools
