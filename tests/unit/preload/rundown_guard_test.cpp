#include "preload/base/rundown_guard.hpp"

#include <doctest/doctest.h>

#include <chrono>

namespace optap::test {
namespace {

bool lets_in(preload::Gate& gate) {
  return static_cast<bool>(preload::Gate::Pass(gate));
}

TEST_CASE("a gate that two have closed stays closed until both have opened it") {
  preload::Gate gate;
  CHECK(gate.close());
  CHECK(gate.close());
  gate.open();
  CHECK_FALSE(lets_in(gate));
  gate.open();
  CHECK(lets_in(gate));
}

TEST_CASE("closing a gate tells of a thread that stayed inside") {
  preload::Gate gate;
  {
    const preload::Gate::Pass inside(gate);
    CHECK_FALSE(gate.close(std::chrono::milliseconds(1)));
  }
  CHECK(gate.close());
  gate.reset();
  CHECK(lets_in(gate));
}

}  // namespace
}  // namespace optap::test
