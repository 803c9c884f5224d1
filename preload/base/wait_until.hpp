#pragma once

#include <chrono>

#include "formats/wire/futex.hpp"

namespace optap::preload {

/// False if patience ran out. It counts naps, so the time that a job is stopped does not use it up.
template <class Condition>
bool wait_until(const Condition& holds, std::chrono::microseconds timeout,
                std::chrono::microseconds interval = std::chrono::milliseconds(1)) {
  for (; !holds(); timeout -= interval) {
    if (timeout.count() <= 0) return false;
    wire::sleep_for(interval);
  }
  return true;
}

}  // namespace optap::preload
