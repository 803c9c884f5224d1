#include <doctest/doctest.h>

#include <algorithm>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include "tools/analysis/analyzer.hpp"

namespace optap::test::analysis {
namespace {

using namespace std::chrono_literals;
using tools::HostPart;
using trace::Time;

/// Plays a job written as words, and gives its events to an `Analyzer`.
///
/// A number is that many microseconds, and "|" ends a step. "name{" opens an op, "}" closes it, and
/// "name=5" is an op of 5 microseconds. "[" before a name makes it a range, and "+" turns gradients
/// on. "@2" moves to that thread, and "#7" to that line. "worker" starts a DataLoader's worker.
class Script {
 public:
  explicit Script(const std::string& script) {
    std::istringstream words(script);
    for (std::string word; words >> word;) read(word);
  }

  [[nodiscard]] tools::Analysis analyse() const {
    tools::Analyzer analyzer({.steps = steps_});
    for (const bool is_main : {true, false}) {
      analyzer.on_process({.is_main = is_main, .sources = &sources_});
      for (const Node& node : ended_) {
        if (node.is_workers != is_main) play(node, analyzer);
      }
      analyzer.on_process_end();
    }
    analyzer.on_run_end();
    return analyzer.report(99);
  }

 private:
  struct Link {
    trace::OpId id{};
    trace::CallPtr call;
    trace::Cause cause;
  };

  struct Node : Link {
    std::vector<Link> outer;
    std::int32_t tid = 0;
    bool is_workers = false;
    bool has_gradients_on = false;
    Time begin{};
    Time end{};
    Time self{};
  };

  static std::string full_name(const std::string& name) {
    static const std::map<std::string, std::string> kNames{
        {"step", "Optimizer.step#Adam.step"},
        {"zero", "Optimizer.zero_grad#Adam.zero_grad"},
        {"node", "autograd::engine::evaluate_function: Node"},
        {"load", "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"},
        {"fetch", "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"},
        {"compile", "_compile.compile_inner (dynamo_timed)"}};
    if (const auto found = kNames.find(name); found != kNames.end()) return found->second;
    return std::isupper(name[0]) != 0 ? name : "aten::" + name;
  }

  static Time micros(const std::string& digits) {
    return std::chrono::microseconds(std::stoi(digits));
  }

  void read(const std::string& word) {
    const std::size_t equals = word.find('=');
    if (std::isdigit(word[0]) != 0) {
      pass(micros(word));
    } else if (word == "|") {
      end_step();
    } else if (word == "}") {
      close();
    } else if (word == "worker") {
      is_worker_ = true;
      now_ = {};
    } else if (word[0] == '@') {
      tid_ = std::stoi(word.substr(1));
    } else if (word[0] == '#') {
      trace::FrameContent frame{.function = "main", .file = "/home/train.py"};
      frame.kind = trace::FrameKind::python;
      frame.line = std::stoi(word.substr(1));
      stack_ = std::make_shared<trace::Frame>(nullptr, frame);
    } else if (equals == std::string::npos) {
      open(word.substr(0, word.size() - 1));
    } else {
      open(word.substr(0, equals));
      pass(micros(word.substr(equals + 1)));
      close();
    }
  }

  void pass(Time time) {
    now_ += time;
    for (auto& [tid, open] : open_) {
      if (!open.empty()) open.back().self += time;
    }
  }

  void open(const std::string& word) {
    const bool is_marked = word[0] == '[' || word[0] == '+';
    const std::string name = full_name(word.substr(is_marked ? 1 : 0));
    Node node;
    node.id = trace::OpId{++last_id_};
    node.call = std::make_shared<trace::Call>(
        trace::Call{.op = std::make_shared<trace::Operator>(name, ""),
                    .scope = word[0] == '[' ? trace::Scope::user : trace::Scope::function,
                    .inputs = *trace::no_values()});
    node.cause.stack = stack_;
    node.outer.assign(open_[tid_].begin(), open_[tid_].end());
    node.tid = tid_;
    node.is_workers = is_worker_;
    node.has_gradients_on = word[0] == '+';
    node.begin = now_;
    open_[tid_].push_back(node);
  }

  void close() {
    ended_.push_back(open_[tid_].back());
    ended_.back().end = now_;
    open_[tid_].pop_back();
  }

  // Numbering them from 1 makes none a warm-up.
  void end_step() {
    const Time begin = steps_.steps.empty() ? Time{} : steps_.steps.back().end();
    steps_.steps.push_back({steps_.steps.size() + 1, now_ - begin, begin});
    std::vector<tools::StepTime> sorted = steps_.steps;
    std::ranges::sort(sorted, {}, &tools::StepTime::length);
    steps_.median = sorted[sorted.size() / 2].length;
  }

  static void play(const Node& node, trace::EventSink& sink) {
    const trace::Thread thread{.tid = node.tid, .name = node.is_workers ? "pt_data_worker" : ""};
    std::vector<trace::Ancestor> ancestors;
    ancestors.reserve(node.outer.size());
    for (const Link& outer : node.outer) ancestors.push_back({outer.call.get(), &outer.cause});
    sink.on_op({.id = node.id,
                .parent = node.outer.empty() ? thread.root : node.outer.back().id,
                .thread = thread,
                .end_thread = thread,
                .call = node.call,
                .result = trace::no_values(),
                .cause = node.cause,
                .ancestors = ancestors,
                .begin = node.begin,
                .end = node.end,
                .self = node.self,
                .sequence = node.has_gradients_on ? 0 : -1});
  }

  trace::SourceMap sources_;
  tools::StepTimes steps_;
  std::map<std::int32_t, std::vector<Node>> open_;
  std::vector<Node> ended_;
  trace::Stack stack_;
  Time now_{};
  std::int32_t tid_ = 1;
  std::uint64_t last_id_ = 0;
  bool is_worker_ = false;
};

std::string repeated(const std::string& words, int count) {
  std::string all;
  while (count-- > 0) all += ' ' + words + ' ';
  return all;
}

/// The parts of a job's only step, in microseconds.
std::string parts_of(const std::string& script) {
  const tools::HostParts parts = Script(script + " |").analyse().breakdown.mean.host;
  std::string text;
  for (std::size_t part = 0; part < parts.size(); ++part) {
    if (parts[part] == Time{}) continue;
    text += std::string(text.empty() ? "" : ", ") + std::string(tools::kHostParts[part]) + ' ' +
            std::to_string(parts[part] / 1us);
  }
  return text;
}

tools::Finding only_finding(const std::string& script) {
  const std::vector<tools::Finding> findings = Script(script).analyse().findings;
  REQUIRE(findings.size() == 1);
  return findings[0];
}

bool says(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

TEST_CASE("a closure's work has the parts that it would have outside the optimizer's step") {
  const std::string closures[] = {
      "100 +mm=20 7 node=30 200",
      "[zero=4 randn=1 +mm{ 5 expand=5 } 100 +ones_like=1 node=10 3 node=20 +item=50 9",
      "[load{ 8 +stack=2 } [Forward{ 9 +mm=20 relu_=5 +mm=20 9 } node{ 5 mm=25 }",
      "+mm=20 +ones_like=1 5 @2 node=10 node=20 @1 5",
      "[compile{ 500 +mm=5 node=5 } +mm=20 node=30"};
  for (const std::string& closure : closures) {
    CAPTURE(closure);
    const std::string own = " view=1 2 add_=3 4 ";
    const std::string expected = parts_of(closure + " [step{" + own + "}");
    CHECK(parts_of("[step{ " + closure + own + "}") == expected);
    CHECK(parts_of("[step{ [step{ " + closure + own + "} }") == expected);
  }
  CHECK(parts_of("[step{ " + closures[0] + " view=1 2 add_=3 4 }") ==
        "forward 20, backward 30, optimizer 10, other 307");
}

TEST_CASE("an optimizer has its own work around and between its closures") {
  const std::string closure = " 1 +mm=20 node=30 +item=1 ";
  CHECK(parts_of("[step{" + closure + "dot=4 2 add_=4" + closure + "dot=5 add_=5 }") ==
        "forward 42, backward 60, optimizer 20, other 2");
  CHECK(parts_of("[step{ 2 norm=4 add_=4" + closure + "sub_=10 }") ==
        "forward 21, backward 30, optimizer 20, other 1");
}

TEST_CASE("an optimizer that leaves gradients on keeps its work") {
  CHECK(parts_of("[step{ 1 +mul=4 zeros=1 +add_=4 }") == "optimizer 10");
  CHECK(parts_of("[step{ +mm=20 node=30 +mul=5 +add_=5 }") ==
        "forward 20, backward 30, optimizer 10");
}

TEST_CASE("an optimizer that steps inside a backward pass counts on any thread") {
  for (const std::string thread : {"@1", "@2"}) {
    CHECK(parts_of("+mm=20 " + thread + " node{ 30 [step{ 1 add_=4 } [zero=1 }") ==
          "forward 20, backward 30, optimizer 6");
  }
}

TEST_CASE("a step that ends inside the optimizer's splits its parts") {
  const auto steps =
      Script("[step{ +mm=20 | node=30 add_=5 } [step{ +mm=20 | node=30 add_=5 }").analyse();
  const tools::HostParts& parts = steps.breakdown.steps.at(1).host;
  CHECK(parts.of(HostPart::forward) == 20us);
  CHECK(parts.of(HostPart::backward) == 30us);
  CHECK(parts.of(HostPart::optimizer) == 5us);
}

TEST_CASE("only an operator that re-enters itself is one call") {
  const auto row = [](const std::string& script, const std::string& name) {
    const std::vector<tools::OpTotal> rows = Script(script).analyse().ops.top;
    const auto found = std::ranges::find(rows, name, &tools::OpTotal::name);
    REQUIRE(found != rows.end());
    return std::pair(found->calls, found->self / 1us);
  };
  using Row = decltype(row("", ""));
  CHECK(row("sum{ 1 sum=4 } sum=5", "aten::sum") == Row(2, 10));
  CHECK(row("mm{ 1 PythonSubclass{ 9 [Range{ mm=4 mm=4 } } }", "aten::mm") == Row(1, 9));
  CHECK(row("linalg_multi_dot{ mm=4 mm=4 }", "aten::mm") == Row(2, 8));
  CHECK(row("mm{ 1 @2 mm=4 @1 }", "aten::mm") == Row(2, 9));
  CHECK(row("[My::range{ 1 [My::range=4 }", "My::range") == Row(2, 5));
  CHECK(row("Function{ 1 Function=4 }", "Function") == Row(2, 5));
  CHECK(row("node{ 1 node=4 }", "autograd::engine::evaluate_function: Node") == Row(2, 5));
  CHECK(row("[compile{ mm=9 } mm=4", "aten::mm") == Row(1, 4));
}

TEST_CASE("a loader's advice follows from where its time goes") {
  const std::string ready = repeated("[fetch{ 700 set_=1 400 set_=1 900 } +mm=4000 |", 4);
  const std::string late = repeated("[fetch{ 20000 set_=1 400 set_=1 } +mm=4598 |", 4);
  const std::string pinned = repeated("[fetch=20000 +mm=5000 |", 4);
  const std::string quick_worker = "worker" + repeated("22000 stack=10 2990", 4);
  const std::string slow_worker = "worker" + repeated("19000 stack=10 5990", 4);

  // The second has a worker that is at its next batch while this one is received.
  for (const std::string& job : {ready, ready + "worker" + repeated("1000 stack=2 5000", 4),
                                 late + quick_worker, pinned + quick_worker}) {
    CAPTURE(job);
    const tools::Finding finding = only_finding(job);
    CHECK(finding.kind == "batch_transfer");
    CHECK_FALSE(says(finding.advice, "num_workers"));
  }
  for (const std::string& job : {late, pinned}) {
    CAPTURE(job);
    CHECK(says(only_finding(job + slow_worker).advice, "Raise num_workers"));
    CHECK(says(only_finding(job).message, "does not show whether"));
  }
  const auto without_workers = [](const std::string& load) {
    return only_finding(repeated("[load{ " + load + " stack=1 stack=1 } +mm=900 |", 4)).advice;
  };
  CHECK(says(without_workers("9000"), "Set num_workers"));
  CHECK(says(without_workers("400"), "Workers would save little"));
}

TEST_CASE("workers that start in every epoch are a fault of their own") {
  const std::string step = " set_=1 } +mm=50000 | ";
  const std::string batches = "[fetch{ 9999" + step + "[fetch{ 499" + step + "[fetch=5000";
  const std::string epoch = "#3 random_=0 item=0 30000 " + batches;
  const tools::Finding finding = only_finding(repeated(epoch, 2) + "|");
  CHECK(finding.kind == "worker_startup");
  CHECK(finding.total == 45ms + 40ms);
  CHECK(Script(repeated(epoch, 2)).analyse().breakdown.steps[0].host.of(HostPart::data) == 40ms);

  CHECK(Script(epoch).analyse().findings.empty());
  // A sampler draws a seed too, and starts no workers.
  CHECK(Script(repeated("random_=0 item=0 randperm=9 " + batches, 2)).analyse().findings.empty());
  // What lies between two lines may be anything.
  CHECK(only_finding(repeated("#3 random_=0 item=0 30000 #5 " + batches, 2) + "|").total ==
        15ms + 10ms);
}

TEST_CASE("a pause outside ops blames no line") {
  const auto outlier = [](const std::string& usual, const std::string& slow) {
    return only_finding(repeated(usual + " |", 3) + slow + " |" + repeated(usual + " |", 3));
  };
  const std::string plain = "#1 +mm=900 #2 node=900";
  const std::string closure = "#9 [step{ #1 +mm=900 #2 node=900 #9 add_=9 }";
  const std::string ranged = "#9 [Train{ " + plain + " }";
  const struct {
    std::string usual, slow, between;
  } cases[] = {
      {plain, "#1 +mm=900 90000 #2 node=900", "train.py:1 and the next at train.py:2"},
      {plain, plain + " 90000", "train.py:2 and the next at train.py:1"},
      {closure, "#9 [step{ #1 +mm=900 90000 #2 node=900 #9 add_=9 }", "train.py:1 and the next"},
      {ranged, "#9 [Train{ #1 +mm=900 90000 #2 node=900 }", "train.py:1 and the next"}};
  for (const auto& one : cases) {
    CAPTURE(one.slow);
    const tools::Finding finding = outlier(one.usual, one.slow);
    CHECK_FALSE(finding.line);
    CHECK(says(finding.message, one.between));
    CHECK_FALSE(says(finding.message, "Optimizer"));
  }
  CHECK_FALSE(says(outlier(plain, plain + repeated("9000 neg=0", 10)).message, "between"));
  const tools::Finding saved = outlier(plain, plain + " #5 [Save{ detach=1 90000 }");
  CHECK(saved.line.value_or(tools::SourceLocation{}).own.line == 5);
}

}  // namespace
}  // namespace optap::test::analysis
