#include <doctest/doctest.h>

#include <cctype>
#include <chrono>
#include <string>
#include <string_view>

#include "formats/wire/call_rule.hpp"

namespace optap::wire {
namespace {

struct MadeUpContext {
  std::string_view op = "aten::mm";
  std::chrono::milliseconds waited{0};

  static std::uint64_t lines() { return 0; }
  [[nodiscard]] std::string_view name() const { return op; }
  static bool prepares_steps() { return false; }
  [[nodiscard]] std::chrono::milliseconds pause() const { return waited; }
  static bool is_part_of(std::uint64_t part, std::uint64_t model) {
    return part == 'E' && model == 'M';
  }
};

/// Reads a character an event, and returns them with a bar before each step. A capital is a call of
/// a model, of which "E" is a part of "M". A small letter is one of a module that has a single op.
/// A "!" samples a token, and a space lasts 10 ms.
std::string calls_in_steps(std::string_view events) {
  CallRule rule(false);
  MadeUpContext context;
  std::string steps;
  for (const char event : events) {
    if (event == ' ') context.waited += std::chrono::milliseconds(10);
    if (event == '!') rule.add({}, MadeUpContext{"aten::argmax"});
    if (std::isalpha(event) != 0) {
      const bool is_model = std::isupper(event) != 0;
      const CallFacts facts{static_cast<std::uint8_t>(event), steps.size() + 1, 0, true, is_model};
      for (int op = 0; op < (is_model ? 20 : 1); ++op) {
        if (rule.add(facts, context) == CallEdge::begins_step) steps += '|';
      }
      context.waited = {};
    }
    steps += event;
  }
  return steps;
}

TEST_CASE("calls are grouped into steps") {
  CHECK(calls_in_steps("MMM") == "|M|M|M");
  CHECK(calls_in_steps("MlMlMl") == "|Ml|Ml|Ml");
  CHECK(calls_in_steps("ABABAB") == "|AB|AB|AB");
  CHECK(calls_in_steps("A B A") == "|A |B |A");
  CHECK(calls_in_steps("E M!M!E M!M!") == "|E M!|M!|E M!|M!");
  CHECK(calls_in_steps("Ml M l M") == "|Ml |M l |M");
}

TEST_CASE("the return of a function's first op begins a step, unless a loop has turned") {
  CallRule rule(true);
  const auto begins = [&](std::uint64_t site, std::uint64_t variables) {
    return rule.add({.callee = 1, .site = site, .position = site, .variables = variables},
                    MadeUpContext{}) == CallEdge::begins_step;
  };
  CHECK(begins(1, 0b0001));
  CHECK_FALSE(begins(2, 0b0001));
  CHECK_FALSE(begins(1, 0b1111));
  CHECK_FALSE(begins(2, 0b1111));
  CHECK(begins(1, 0b0001));

  SUBCASE("a call may begin with another op") {
    CHECK_FALSE(begins(5, 0b111111));
    CHECK_FALSE(begins(3, 0b001111));
    CHECK_FALSE(begins(5, 0b111111));
    CHECK(begins(3, 0b000011));
  }
}

TEST_CASE("a marker names a function by its module, file or class") {
  CHECK(FunctionMarker("generate").name == "generate");
  CHECK(FunctionMarker("generate").file.empty());
  CHECK(FunctionMarker("app.serve.generate").file == "serve.py");
  CHECK(FunctionMarker("app/serve.py:generate").file == "serve.py");
  CHECK(FunctionMarker("Engine.step").may_name_class);
  CHECK_FALSE(FunctionMarker("serve.step").may_name_class);
}

TEST_CASE("only what does nothing but warm up is left out") {
  CHECK(names_warm_up("_warmup_model"));
  CHECK(names_warm_up("_dummy_run"));
  CHECK_FALSE(names_warm_up("warmup_and_serve"));
  CHECK_FALSE(names_warm_up("serve_after_warmup"));
}

}  // namespace
}  // namespace optap::wire
