/// Preloaded, it sets the wall clock of a process apart from the machine's: by as many seconds as
/// the target of the link `clock-step` in the working folder spells.
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <ctime>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] int clock_gettime(clockid_t clock,
                                                            timespec* time) noexcept {
  if (syscall(SYS_clock_gettime, clock, time) != 0) return -1;
  if (clock != CLOCK_REALTIME && clock != CLOCK_REALTIME_COARSE) return 0;
  const int before = errno;
  std::array<char, 32> seconds{};
  if (readlink("clock-step", seconds.data(), seconds.size() - 1) > 0)
    time->tv_sec += std::strtol(seconds.data(), nullptr, 10);
  errno = before;
  return 0;
}
