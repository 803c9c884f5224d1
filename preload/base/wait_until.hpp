#pragma once

#include <chrono>

#include "formats/wire/futex.hpp"

namespace optap::preload {

/// False if patience ran out. It counts naps, so the time that a job is stopped does not use it up.
template <class Condition>
bool wait_until(const Condition& holds, std::chrono::microseconds patience,
                std::chrono::microseconds nap = std::chrono::milliseconds(1)) {
  for (; !holds(); patience -= nap) {
    if (patience.count() <= 0) return false;
    wire::sleep_for(nap);
  }
  return true;
}

}  // namespace optap::preload
