#include "formats/wire/control_block.hpp"

#include "formats/wire/futex.hpp"

namespace optap::wire {

void ControlBlock::send(const ControlCommand& next) {
  const std::uint32_t writing = revision | 1;
  revision = writing;
  std::atomic_thread_fence(std::memory_order_release);
  command = next;
  revision = writing + 1;
  wake_all(revision);
}

std::optional<ControlCommand> ControlBlock::await(std::uint32_t& seen,
                                                  std::chrono::nanoseconds patience) const {
  const std::chrono::nanoseconds end = monotonic_now() + patience;
  for (std::uint32_t now = seen; wait_while(revision, now, end);) {
    now = revision;
    const ControlCommand copy = command;
    std::atomic_thread_fence(std::memory_order_acquire);
    if (now % 2 != 0 || now != revision) continue;
    seen = now;
    return copy;
  }
  return std::nullopt;
}

}  // namespace optap::wire
