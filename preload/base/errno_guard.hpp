#pragma once

#include <cerrno>

namespace optap::preload {

/// Hides our system calls from a job that is about to read errno.
class ErrnoGuard {
 public:
  ErrnoGuard() = default;
  ErrnoGuard(const ErrnoGuard&) = delete;
  ErrnoGuard& operator=(const ErrnoGuard&) = delete;
  ~ErrnoGuard() { errno = saved_; }

 private:
  int saved_ = errno;
};

}  // namespace optap::preload
