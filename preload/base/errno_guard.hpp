#pragma once

#include <cerrno>

namespace optap::preload {

/// Hides our system calls from a job that is about to read errno.
class KeepErrno {
 public:
  KeepErrno() = default;
  KeepErrno(const KeepErrno&) = delete;
  KeepErrno& operator=(const KeepErrno&) = delete;
  ~KeepErrno() { errno = saved_; }

 private:
  int saved_ = errno;
};

}  // namespace optap::preload
