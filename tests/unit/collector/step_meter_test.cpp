#include "collector/scan/step_meter.hpp"

#include <doctest/doctest.h>
#include <fmt/ranges.h>

#include <sstream>

#include "formats/trace/samples.hpp"
#include "formats/wire/step_rule.hpp"

namespace optap::test {
namespace {

using namespace std::chrono_literals;

/// Tells a meter the records of a script, in which a tick is a nanosecond and times are in
/// milliseconds. `name{` begins an op, `[name` a range and `&name` a transfer, `}` ends the
/// innermost, `|` ends a step, and `~file:function=5` or `sleep=5` are times in which the thread is
/// looked at every millisecond.
class MeteredJob {
 public:
  MeteredJob(const std::string& script, bool is_recording) : meter_(1, {}, "", is_recording) {
    meter_.on_record(capture::ThreadStart{{.tid = 1}});
    std::istringstream words(script);
    for (std::string word; words >> word;) read(word);
    steps = meter_.take_steps({now_, trace::Time(now_.count)}, true);
  }

  /// Returns the last step's parts and causes that have any time, in milliseconds.
  [[nodiscard]] std::string last() const {
    std::vector<std::string> words;
    const auto add = [&](std::span<const std::string_view> names,
                         std::span<const trace::Time> times) {
      for (std::size_t index = 0; index < names.size(); ++index) {
        if (const auto time = std::chrono::round<std::chrono::milliseconds>(times[index]);
            time > 0ms)
          words.push_back(fmt::format("{} {}", names[index], time.count()));
      }
    };
    add(trace::kHostParts, steps.back().row.parts());
    add(trace::kCauseParts, steps.back().row.causes());
    if (steps.back().row.has(capture::HistoryRow::kEvaluates)) words.emplace_back("evaluates");
    return fmt::format("{}", fmt::join(words, ", "));
  }

  std::vector<collector::MeteredStep> steps;

 private:
  void read(const std::string& word) {
    const std::size_t sign = word.find('=');
    if (sign != std::string::npos)
      return pass(word.substr(0, sign), std::stoi(word.substr(sign + 1)));
    if (word == "|")
      return meter_.on_record(capture::Metadata{0, wire::CountedStep{{++ended_, now_.count}}});
    if (word == "}") return meter_.on_end({.ticks = now_, .result = trace::no_values()});
    const bool is_op = word.ends_with('{');
    const auto call = std::make_shared<const trace::Call>(
        trace::Call{.op = std::make_shared<trace::Operator>(
                        full_name(word.substr(is_op ? 0 : 1, word.size() - 1)), ""),
                    .scope = is_op ? trace::Scope::function : trace::Scope::user,
                    .async = word.starts_with('&'),
                    .inputs = *trace::no_values()});
    meter_.on_begin({.ticks = now_, .call = call});
  }

  static std::string full_name(const std::string& name) {
    if (name == "load") return std::string(wire::kLoaderPrefix);
    if (name == "step") return std::string(wire::kOptimizerStepPrefix);
    if (name == "node") return std::string(trace::kEnginePrefix);
    return name == "gloo" ? "gloo:all_reduce" : "aten::" + name;
  }

  void pass(const std::string& what, int milliseconds) {
    trace::FrameContent frame{.function = "main", .file = "train.py"};
    if (what == "~module") frame = {.function = "_call_impl", .file = "torch/nn/modules/module.py"};
    if (what == "~backward") frame = {.function = "backward", .file = "torch/autograd/__init__.py"};
    const trace::Wait wait = what == "sleep" ? trace::Wait::sleep : trace::Wait::none;
    for (int look = 0; look < milliseconds; ++look) {
      now_.count += 1'000'000;
      frame.line = static_cast<std::uint32_t>(look % 2);
      const trace::Stack stack = std::make_shared<trace::Frame>(nullptr, frame);
      const capture::Reading reading =
          capture::ThreadLook{.tid = 1, .wait = static_cast<std::uint64_t>(wait)};
      meter_.on_record(capture::Sample{now_, stack, reading});
    }
    if (what != "gc") return;
    const capture::Reading reading = capture::Collection{
        .tid = 2, .length = static_cast<std::uint64_t>(milliseconds) * 1'000'000};
    meter_.on_record(capture::Sample{now_, trace::kNoStack, reading});
  }

  collector::StepMeter meter_;
  capture::Ticks now_{1};
  std::uint64_t ended_ = 0;
};

std::string metered(const std::string& step, bool is_recording = true) {
  const std::string usual = "mm{ ~=1 } node{ ~=1 } | ";
  return MeteredJob(usual + usual + step + " |", is_recording).last();
}

TEST_CASE("ops and ranges give the parts of a step as it runs") {
  CHECK(metered("[load stack{ ~=3 } } ~=1 mm{ t{ ~=5 } } node{ mm{ ~=7 } } [step add{ ~=2 } }") ==
        "data 3, forward 5, backward 7, optimizer 2, other 1");
  CHECK(metered("[step mm{ ~=5 } node{ ~=7 } add{ ~=2 } }") ==
        "forward 5, backward 7, optimizer 2");
}

TEST_CASE("a sleep is blocked time only outside ops, loaders and collectives") {
  CHECK(metered("sleep=9") == "other 9, blocked 9");
  CHECK(metered("mm{ sleep=9 }") == "forward 9");
  CHECK(metered("[load sleep=9 }") == "data 9");
  CHECK(metered("&gloo sleep=9 } ~=1") == "communication 9, other 1");
  CHECK(metered("gc=9") == "other 9, garbage_collection 9");
}

TEST_CASE("in a paused job, looks split what the ranges leave") {
  CHECK(metered("[load ~=3 } ~module=5 ~backward=7 ~=1 [step ~=2 }", false) ==
        "data 3, forward 5, backward 7, optimizer 2, other 1");
  CHECK(metered("[step ~module=5 ~backward=7 ~=2 }", false) ==
        "forward 5, backward 7, optimizer 2");
}

TEST_CASE("an evaluation pass is told from a slow step, with ops and without") {
  CHECK(metered("mm{ ~=1 } mm{ ~=1 } mm{ ~=1 } node{ ~=1 }") == "forward 3, backward 1, evaluates");
  CHECK(metered("mm{ ~=3 } node{ ~=1 }") == "forward 3, backward 1");
  CHECK(metered("~module=40 ~backward=1", false) == "forward 40, backward 1, evaluates");
  CHECK(metered("~module=20 ~backward=21", false) == "forward 20, backward 21");
}

TEST_CASE("set-up is no part of the first step") {
  CHECK(MeteredJob("empty{ ~=50 } ~=9 [load ~=1 } mm{ ~=2 } |", true).steps.at(0).row.length ==
        3ms);
}

}  // namespace
}  // namespace optap::test
