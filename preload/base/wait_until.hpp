#pragma once

#include <chrono>

#include "formats/wire/futex.hpp"

namespace optap::preload {

/// Returns false on a timeout. It counts sleeps, so time in which the job is stopped is not
/// counted.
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
