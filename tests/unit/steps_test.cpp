#include <doctest/doctest.h>

#include <string>
#include <string_view>

#include "preload/torch/step_counter.hpp"

namespace optap::preload {
namespace {

/// Brackets are user ranges and letters are optimizers. A "|" is put wherever a step ends.
std::string with_step_ends(std::string_view loop) {
  StepCounter counter;
  std::string marked;
  for (const char event : loop) {
    const bool is_marker = event != '(' && event != ')';
    if (is_marker && counter.enter_marker(static_cast<std::uint64_t>(event))) marked += '|';
    marked += event;
    if (event == '(') counter.enter_range();
    if (is_marker ? counter.leave_marker() : event == ')' && counter.leave_range()) marked += '|';
  }
  return marked;
}

TEST_CASE("a live step ends with its optimizer") {
  CHECK(with_step_ends("()a()a()a") == "()a|()a|()a|");
}

TEST_CASE("from the second turn on, a live step ends with the last of several optimizers") {
  CHECK(with_step_ends("ababab") == "a|bab|ab|");
}

TEST_CASE("from the second turn on, a live step ends with the range around one turn") {
  CHECK(with_step_ends("(a)(a)(a)") == "(a|)(a)|(a)|");
}

TEST_CASE("a range around an epoch holds its live steps") {
  CHECK(with_step_ends("(aaa)(aaa)") == "(a|a|a|)(a|a|a|)");
}

TEST_CASE("a turn that lacks its last optimizer ends as the next begins") {
  CHECK(with_step_ends("ababaab") == "a|bab|a|a|b");
}

}  // namespace
}  // namespace optap::preload
