#include "preload/base/warn.hpp"

#include <poll.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <string>

#include "preload/base/sandbox.hpp"

namespace optap::preload {
namespace {

constinit std::atomic<dev_t> error_device{0};
constinit std::atomic<ino_t> error_inode{0};

bool can_take(std::size_t bytes) {
  // A job that has closed standard error may have its checkpoint under that number.
  struct stat file{};
  if (fstat(STDERR_FILENO, &file) != 0 || file.st_dev != error_device || file.st_ino != error_inode)
    return false;
  if (S_ISREG(file.st_mode)) {
    // A write past `ulimit -f` would raise SIGXFSZ in the job.
    rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_FSIZE, &limit);
    const off_t end = std::max(file.st_size, lseek(STDERR_FILENO, 0, SEEK_CUR));
    return static_cast<rlim_t>(end) + bytes <= limit.rlim_cur;
  }
  // A full pipe would block the job, and a broken one would raise SIGPIPE in it.
  pollfd state{.fd = STDERR_FILENO, .events = POLLOUT, .revents = 0};
  return poll(&state, 1, 0) == 1 && state.revents == POLLOUT;
}

}  // namespace

void remember_standard_error() {
  struct stat file{};
  fstat(STDERR_FILENO, &file);
  error_device = file.st_dev;
  error_inode = file.st_ino;
}

void warn(std::initializer_list<std::string_view> parts) {
  std::string line = "optap: ";
  for (const std::string_view part : parts) line += part;
  line += '\n';
  if (is_sandboxed() || !can_take(line.size())) return;
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, line.data(), line.size());
}

}  // namespace optap::preload
