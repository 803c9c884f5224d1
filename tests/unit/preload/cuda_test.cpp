#include <doctest/doctest.h>

#include <thread>

#include "preload/sources/cuda/tracer_phase.hpp"
#include "preload/sources/cuda/window_filter.hpp"

namespace optap::test {
namespace {

using preload::Phase;

TEST_CASE("a window keeps its runs of each graph, whichever graph's records come back first") {
  constexpr std::uint32_t kForward = 1;
  constexpr std::uint32_t kBackward = 2;
  preload::WindowFilter filter;
  filter.prepare({.has_wrong_graph_ids = true});
  filter.open(true);
  for (const std::uint32_t graph : {kForward, kBackward}) filter.on_graph_launch(graph);
  filter.close();
  for (const std::uint32_t graph : {kForward, kBackward}) filter.on_graph_launch(graph);

  for (const std::uint32_t graph : {kForward, kBackward}) {
    for (const bool is_in_window : {true, false}) {
      CHECK(filter.admits_node(graph, 0) == is_in_window);
      CHECK(filter.admits_node(graph, 1) == is_in_window);
    }
  }
}

TEST_CASE("where launches name no graph, a window keeps as many runs as it launched") {
  preload::WindowFilter filter;
  filter.prepare({.has_wrong_graph_ids = true});
  filter.open(true);
  filter.on_graph_launch(0);
  filter.on_graph_launch(0);
  filter.close();
  filter.on_graph_launch(0);
  CHECK(filter.admits_node(1, 0));
  CHECK(filter.admits_node(2, 0));
  CHECK_FALSE(filter.admits_node(1, 0));
}

TEST_CASE("a profiler that starts again during a take-back is not refused CUPTI") {
  preload::TracerPhase phase{Phase::lent};
  std::atomic<int> attempts{0};
  // Each attempt has found the profiler finished just before its new call began.
  const std::jthread flusher([&](const std::stop_token& stop) {
    for (bool is_stale = false; !stop.stop_requested(); ++attempts)
      phase.take_back([&] { return is_stale = !is_stale; }, [] {});
  });
  int refusals = 0;
  while (attempts < 1'000'000) refusals += phase.lend(false, [] {}) ? 0 : 1;
  CHECK(refusals == 0);
}

}  // namespace
}  // namespace optap::test
