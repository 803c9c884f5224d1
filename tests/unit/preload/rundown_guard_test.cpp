#include "preload/base/rundown_guard.hpp"

#include <doctest/doctest.h>

#include <chrono>

namespace optap::test {
namespace {

bool lets_in(preload::RundownGuard& gate) {
  return static_cast<bool>(preload::RundownGuard::Pass(gate));
}

TEST_CASE("a gate that two have closed stays closed until both have opened it") {
  preload::RundownGuard gate;
  CHECK(gate.close());
  CHECK(gate.close());
  gate.open();
  CHECK_FALSE(lets_in(gate));
  gate.open();
  CHECK(lets_in(gate));
}

TEST_CASE("closing a gate tells of a thread that stayed inside") {
  preload::RundownGuard gate;
  {
    const preload::RundownGuard::Pass inside(gate);
    CHECK_FALSE(gate.close(std::chrono::milliseconds(1)));
  }
  CHECK(gate.close());
  gate.reset();
  CHECK(lets_in(gate));
}

}  // namespace
}  // namespace optap::test
