#include <doctest/doctest.h>

#include <cctype>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "formats/wire/step_rule.hpp"
#include "preload/sources/torch/step_counter.hpp"

namespace optap::preload {
namespace {

/// Reads a loop that is written a character an event. A letter is an optimizer's step: a small one
/// from a line of its own, and all capitals from one line. A dot is a pass of one node, and "@" is
/// the fetch of a batch. An "s" is an update that `GradScaler` skipped.
class Script {
 public:
  /// The facts of a marker, or nothing for any other event.
  std::optional<wire::MarkerFacts> read(char event) {
    next_.pass_size += event == '.' ? 1 : 0;
    if (event == '@') next_.batch_site = 1;
    if (std::isalpha(event) == 0) return std::nullopt;
    next_.optimizer = static_cast<std::uint8_t>(event);
    next_.is_skipped = event == 's';
    next_.site = std::isupper(event) != 0 ? 1 : next_.optimizer;
    return std::exchange(next_, {});
  }

 private:
  wire::MarkerFacts next_;
};

/// The markers, with a space between steps.
std::string in_steps(std::string_view loop) {
  Script script;
  wire::StepRule rule;
  std::string steps;
  std::size_t update = 0;
  std::uint64_t step = 0;
  for (const char event : loop) {
    const std::optional<wire::MarkerFacts> facts = script.read(event);
    if (!facts) continue;
    const wire::StepMarker verdict = rule.add(*facts);
    if (verdict.splits != 0) steps.insert(update, " ");
    steps.append(verdict.step - verdict.splits - std::exchange(step, verdict.step), ' ');
    if (verdict.begins_update != 0) update = steps.size();
    steps += event;
  }
  return steps;
}

/// Brackets are user ranges. A "|" is put where a step ends, a "?" where it is likely to have, and
/// a "!" before the pass that shows such a step to be past.
std::string with_step_ends(std::string_view loop, bool is_named = false) {
  Script script;
  StepCounter counter(0, is_named);
  std::string marked;
  bool awaits_pass = false;
  for (const char event : loop) {
    if (event == '.' && std::exchange(awaits_pass, false)) marked += '!';
    marked += event;
    std::optional<StepEnd> end;
    if (event == '(') counter.enter_range();
    if (event == ')') end = counter.leave_range();
    const std::optional<wire::MarkerFacts> facts = script.read(event);
    if (facts) counter.enter_marker(*facts);
    if (facts) end = counter.leave_marker();
    if (facts || event == ')') awaits_pass = counter.awaits_pass();
    if (end) marked += end == StepEnd::now ? '|' : '?';
  }
  return marked;
}

TEST_CASE("optimizers share a step until one of them steps again") {
  CHECK(in_steps(".a.a.a") == "a a a");
  CHECK(in_steps("ababab") == "ab ab ab");
  CHECK(in_steps(".a.b.a.b") == "ab ab");
  CHECK(in_steps(".a.a.b.a.a.b.a") == "a ab a ab a");
  CHECK(in_steps(".ABCDEFGHIJKLMNOPQRST.ABCDEFGHIJKLMNOPQRST") ==
        "ABCDEFGHIJKLMNOPQRST ABCDEFGHIJKLMNOPQRST");
}

TEST_CASE("a line that steps other optimizers after each pass ends a step each time") {
  CHECK(in_steps(".A.B.C.A") == "A B C A");
  CHECK(in_steps(".AB.CD...E..FG") == "AB CD E FG");
  CHECK(in_steps(".A..BC.D...E") == "A BC D E");
  CHECK(in_steps("@.A@..B@...C") == "A B C");
}

TEST_CASE("one line that trains unlike models, or models that share a batch, is one step") {
  CHECK(in_steps(".A..B.A..B") == "AB AB");
  CHECK(in_steps("@.A.B@.A.B") == "AB AB");
}

TEST_CASE("one line that trains three unlike models, or two in no order, picks among experts") {
  CHECK(in_steps(".A..B...C.A..B...C") == "A B C A B C");
  CHECK(in_steps(".A..B..B.A..B") == "A B B A B");
}

TEST_CASE("a skipped update takes the place of one in its step") {
  CHECK(in_steps(".s.s.a.a.s.a") == "s s a a s a");
  CHECK(in_steps(".a.b.a.b.a.s.s.b.a.b") == "ab ab as sb ab");
  CHECK(with_step_ends(".a.a.s.a") == ".a?!.a|.s|.a|");
}

TEST_CASE("a new batch starts a step, whichever line steps") {
  CHECK(in_steps("@.a@.b@.b@.a") == "a b b a");
}

TEST_CASE("an optimizer that takes over from another has a step of its own from the start") {
  CHECK(in_steps(".a.a.b.b.b") == "a a b b b");
  CHECK(in_steps(".a.b.a.b.b") == "ab ab b");
}

TEST_CASE("a live step ends with its optimizer, and with a named marker from the first") {
  CHECK(with_step_ends(".a.a.a") == ".a?!.a|.a|");
  CHECK(with_step_ends("aaa", true) == "a|a|a|");
}

TEST_CASE("from the second turn on, a live step ends with the last of several optimizers") {
  CHECK(with_step_ends(".ab.ab.ab") == ".a?b!.ab|.ab|");
}

TEST_CASE("from the second turn on, a live step ends with the range around one turn") {
  CHECK(with_step_ends("(a)(a)(a)") == "(a?)(a)|(a)|");
}

TEST_CASE("a range around an epoch holds its live steps") {
  CHECK(with_step_ends("(aaa)(aaa)") == "(a?a|a|)(a|a|a|)");
}

TEST_CASE("where turns end in different ways, a live step is past only once its passes are over") {
  CHECK(with_step_ends(".AB.CD.EF.GH.") == ".A?B!.CD.E?F!.G?H!.");
  CHECK(with_step_ends(".a.b.a.a.b.a.") == ".a?!.b!.a.a?.b!.a?.");
}

}  // namespace
}  // namespace optap::preload
