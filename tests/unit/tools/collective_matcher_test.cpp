#include <doctest/doctest.h>

#include "tools/processor/distributed/clock_sync.hpp"

namespace optap::tools {
namespace {

using namespace std::chrono_literals;
using std::chrono::nanoseconds;

/// Two ranks begin at `time` and end 1 ms later. The clock of the second is `ahead`.
void meet(ClockBounds& bounds, std::uint32_t first, std::uint32_t second, nanoseconds time,
          nanoseconds ahead, trace::CollectiveKind kind = trace::CollectiveKind::all_reduce) {
  const auto share = [&](std::uint32_t rank, nanoseconds begin) {
    const bool waits_for_all = kind == trace::CollectiveKind::all_reduce;
    return Participant{rank, kind, true, true, waits_for_all, begin, begin, begin + 1ms};
  };
  const Participant present[] = {share(first, time), share(second, time + ahead)};
  bounds.add({.series = first, .present = present});
}

TEST_CASE("a clock that no collective contradicts is left alone") {
  ClockBounds bounds;
  for (const auto time : {1s, 2s, 3s}) meet(bounds, 0, 1, time, 300us);
  const trace::ClockCorrection found = bounds.corrections(0).at(1);
  CHECK(found.shift == 0ns);
  CHECK(found.error == 1300us);
}

TEST_CASE("shifts and errors add up along a chain of hosts") {
  ClockBounds bounds;
  for (const auto time : {1s, 2s}) meet(bounds, 0, 2, time, 5s);
  for (const auto time : {1s, 2s}) meet(bounds, 1, 2, time, 2s);
  const trace::ClockCorrection found = bounds.corrections(0).at(1);
  CHECK(found.shift == -3s);
  CHECK(found.error == 2ms);
}

TEST_CASE("the stated error covers a clock that drifts") {
  ClockBounds bounds;
  for (int second = 0; second <= 101; ++second) meet(bounds, 0, 1, second * 1s, second * 1ms);
  const trace::ClockCorrection found = bounds.corrections(0).at(1);
  CHECK(found.shift == -50ms);
  CHECK(found.error >= 50ms);
  CHECK(found.error < 55ms);
}

TEST_CASE("a rank that is always late is not taken for a wrong clock") {
  ClockBounds bounds;
  for (nanoseconds time = 0s; time < 1000s; time += 1s) {
    constexpr auto kKind = trace::CollectiveKind::all_reduce;
    const Participant present[] = {
        {0, kKind, true, true, true, time, time, time + 51ms},
        {1, kKind, true, true, true, time, time + 7050ms, time + 7051ms}};
    bounds.add({.present = present});
  }
  const trace::ClockCorrection found = bounds.corrections(0).at(1);
  CHECK(found.shift == -7s);
  CHECK(found.error == 1ms);
}

TEST_CASE("a last collective that failed does not move a clock") {
  ClockBounds bounds;
  for (const auto time : {1s, 2s}) meet(bounds, 0, 1, time, 0s);
  meet(bounds, 0, 1, 3s, 600s);
  CHECK(bounds.corrections(0).at(1).error == 1ms);
}

TEST_CASE("broadcasts tie no clocks") {
  ClockBounds bounds;
  for (const auto time : {1s, 2s, 3s})
    meet(bounds, 0, 1, time, 1s, trace::CollectiveKind::broadcast);
  CHECK_FALSE(bounds.corrections(0).contains(1));
}

}  // namespace
}  // namespace optap::tools
