#include "preload/core/window.hpp"

#include "preload/core/connection.hpp"

namespace optap::preload {

const wire::Sources* recording() {
  return find_session() != nullptr ? &find_session()->sources : nullptr;
}

void follow_windows(Switch turn) {
  turn(recording());
}

}  // namespace optap::preload
