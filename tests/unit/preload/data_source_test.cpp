#include "preload/session/data_source.hpp"

#include <doctest/doctest.h>

#include <string>
#include <utility>

namespace optap::preload {
namespace {

std::string hook_calls;

template <char Name, bool Starts = true>
constexpr DataSource logging_source(unsigned starts_on) {
  return {.starts_on = starts_on,
          .start = [] { return hook_calls += {Name, 's', ' '}, Starts; },
          .prepare = [](const wire::TraceConfig&) { hook_calls += {Name, 'p', ' '}; },
          .configure =
              [](const wire::TraceConfig* config) {
                hook_calls += {Name, config != nullptr ? '1' : '0', ' '};
              },
          .on_step = [](const wire::TraceConfig&) { hook_calls += {Name, '.', ' '}; }};
}

}  // namespace

std::span<const DataSource> data_sources() {
  static constexpr DataSource kRows[] = {logging_source<'A'>(kTorchLoaded | kNvtxLoaded),
                                         logging_source<'B', false>(kTorchLoaded),
                                         {},
                                         logging_source<'C'>(kTorchLoaded)};
  return kRows;
}

TEST_CASE("a data source starts once, at its event, and then follows windows and steps") {
  const auto calls = [] { return std::exchange(hook_calls, ""); };
  const wire::TraceConfig config;
  start_sources(kTracingStarted);
  prepare_sources(config);
  CHECK(calls() == "Ap Bp Cp ");
  start_sources(kNvtxLoaded);
  CHECK(calls() == "As A0 ");
  configure_sources(&config);
  CHECK(recording() == &config);
  CHECK(calls() == "A1 ");
  start_sources(kTorchLoaded);
  start_sources(kTorchLoaded);
  CHECK(calls() == "Bs Cs C1 ");
  notify_sources_of_step(config);
  configure_sources(nullptr);
  CHECK(calls() == "A. C. A0 C0 ");
}

}  // namespace optap::preload
