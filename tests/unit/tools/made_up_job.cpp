#include "tests/unit/tools/made_up_job.hpp"

#include <doctest/doctest.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <sstream>

namespace optap::test {
namespace {

constexpr std::int32_t kWorkerPid = 100;

std::string full_name(const std::string& name) {
  static const std::map<std::string, std::string> kNames{
      {"step", "Optimizer.step#Adam.step"},
      {"zero", "Optimizer.zero_grad#Adam.zero_grad"},
      {"node", "autograd::engine::evaluate_function: Node"},
      {"load", "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"},
      {"fetch", "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"},
      {"gloo", "gloo:all_reduce"},
      {"all_reduce", "c10d::allreduce_"},
      {"guard", "TorchDynamo Cache Lookup"},
      {"compile", "_compile.compile_inner (dynamo_timed)"}};
  if (const auto found = kNames.find(name); found != kNames.end()) return found->second;
  if (name.starts_with("region")) return "Torch-Compiled Region: " + name.substr(6);
  return std::isupper(name[0]) != 0 ? name : "aten::" + name;
}

std::vector<std::string> split_at(char separator, const std::string& text) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

trace::Value value_of(const std::string& word, std::vector<std::uint64_t>& numbers) {
  if (word == "_") return {};
  if (word == "T" || word == "F") return {trace::Boolean{word == "T"}};
  if (word[0] == 'i' || word[0] == 'b') {
    trace::Sequence list;
    for (const std::string& item : split_at('.', word.substr(1))) {
      if (word[0] == 'i') numbers.push_back(std::stoul(item));
      list.elements.push_back(word[0] == 'i' ? trace::Value{trace::Number{}}
                                             : value_of(item, numbers));
    }
    return {list};
  }
  trace::Extents sizes;
  for (const std::string& size : split_at('x', word.substr(word.find(':') + 1)))
    sizes.push_back(std::stol(size));
  numbers.push_back(0);
  return {trace::Tensor{.dtype = word.starts_with("double:") ? "double" : "float",
                        .item_size = 4,
                        .has_storage = true,
                        .device = word.starts_with("meta:") ? "meta" : "cpu",
                        .sizes = sizes}};
}

trace::GpuShapePtr gpu_shape_of(const std::string& name) {
  trace::GpuShape shape{.name = name};
  if (name == "nccl") shape.name = "ncclDevKernel_AllReduce_Sum_f32_RING_LL";
  if (name == "copy") shape.kind = trace::GpuKind::copy;
  if (name == "cudaDeviceSynchronize") shape.kind = trace::GpuKind::runtime_call;
  return std::make_shared<trace::GpuShape>(shape);
}

}  // namespace

MadeUpJob::MadeUpJob(const std::string& script) : ended_(1) {
  stats.journal.ended.emplace().wait_status = 0;
  stats.processes.emplace_back().process.pid = tid_;
  std::istringstream words(script);
  for (std::string word; words >> word;) read(word);
  end_process();
}

void MadeUpJob::read(const std::string& word) {
  collector::ExitStats& ending = stats.processes.back().ending;
  std::optional<int>& status = stats.journal.ended->wait_status;
  if (std::isdigit(word[0]) != 0) {
    pass(std::chrono::microseconds(std::stoi(word)));
  } else if (word == "|" || word == "warm-up") {
    end_step(word != "|");
  } else if (word == "}") {
    close();
  } else if (word == "sync") {
    launch("cudaDeviceSynchronize", std::max({now_, streams_[0], streams_[1]}) - now_);
  } else if (word == "handled") {
    add_traceback(1);
  } else if (word == "uncaught") {
    add_traceback(0);
    ending.exception = {ticks().count, "Error"};
    ending.exception_tid = tid_;
    ending.exit = {1, 1};
    status = W_EXITCODE(1, 0);
  } else if (word == "exit") {
    ending.exit = {1, 3};
    status = W_EXITCODE(3, 0);
  } else if (word == "killed") {
    status = SIGKILL;
  } else if (word == "worker") {
    end_process();
    stats.processes.emplace_back().process.pid = tid_ = kWorkerPid;
    ended_.emplace_back();
    now_ = {};
  } else if (word == "atexit") {
    move_to("99", "clean_up");
  } else if (word[0] == '#') {
    move_to(word.substr(1), "<module>");
  } else if (word[0] == '@') {
    tid_ = std::stoi(word.substr(1));
  } else if (word.ends_with('{')) {
    open(word.substr(0, word.size() - 1));
  } else {
    const std::vector<std::string> sides = split_at('=', word);
    read_timed(sides.at(0), std::chrono::microseconds(std::stoi(sides.at(1))), word.ends_with('!'));
  }
}

void MadeUpJob::read_timed(const std::string& name, trace::Time length, bool raises) {
  if (name[0] == '>') {
    launch(name.substr(1), length);
  } else if (name[0] == '&') {
    open(name);
    close().end += length;
  } else if (name == "pause") {
    pass(length);
    step_begin_ = ticks();
  } else if (name == "drop") {
    drops_.push_back({now_, now_ + length});
    pass(length);
  } else if (name == "hole") {
    stats.processes.back().boundaries.push_back({ticks(), false});
    pass(length);
    stats.processes.back().boundaries.push_back({step_begin_ = ticks(), true});
  } else {
    open(name);
    pass(length);
    close().has_raised = raises;
  }
}

void MadeUpJob::move_to(const std::string& lines, const std::string& function) {
  stack_ = nullptr;
  for (const std::string& line : split_at('/', lines)) {
    trace::FrameContent frame{.function = stack_ ? "helper" : function, .file = "train.py"};
    frame.kind = trace::FrameKind::python;
    frame.line = std::stoi(line);
    stack_ = std::make_shared<trace::Frame>(stack_, frame);
  }
}

void MadeUpJob::pass(trace::Time time) {
  now_ += time;
  for (auto& [tid, open] : open_) {
    if (!open.empty()) open.back().self += time;
  }
}

void MadeUpJob::open(std::string word) {
  const char mark = word[0];
  if (mark == '[' || mark == '+' || mark == '&') word.erase(0, 1);
  Op op;
  std::vector<trace::Value> inputs;
  if (const std::size_t at = word.find('('); at != std::string::npos) {
    for (const std::string& input : split_at(',', word.substr(at + 1, word.size() - at - 2)))
      inputs.push_back(value_of(input, op.numbers));
    word.resize(at);
  }
  op.id = trace::OpId{++last_id_};
  op.call = std::make_shared<trace::Call>(
      trace::Call{.op = std::make_shared<trace::Operator>(full_name(word), ""),
                  .scope = mark == '[' || mark == '&' ? trace::Scope::user : trace::Scope::function,
                  .async = mark == '&',
                  .inputs = {inputs, trace::Coverage::complete}});
  op.cause.stack = stack_;
  op.outer.assign(open_[tid_].begin(), open_[tid_].end());
  op.tid = tid_;
  op.has_gradients_on = mark == '+';
  op.begin = now_;
  open_[tid_].push_back(op);
}

MadeUpJob::Op& MadeUpJob::close() {
  Op& op = ended_.back().emplace_back(open_[tid_].back());
  open_[tid_].pop_back();
  op.end = now_;
  return op;
}

void MadeUpJob::launch(const std::string& name, trace::Time length) {
  GpuWork work{gpu_shape_of(name), {}, now_, now_, now_ + length};
  if (!open_[tid_].empty()) work.op = static_cast<const Frame&>(open_[tid_].back());
  if (work.shape->is_call()) {
    pass(length);
  } else {
    trace::Time& stream = streams_[name == "nccl" ? 1 : 0];
    work.begin = std::max(now_, stream);
    work.end = stream = work.begin + length;
  }
  ++stats.processes[0].gpu.counts[static_cast<std::size_t>(work.shape->kind)];
  gpu_.push_back(work);
}

void MadeUpJob::end_step(bool is_warm_up) {
  collector::Steps& steps = stats.processes[0].steps;
  const std::uint64_t number = steps.list.empty() ? 1 : steps.list.back().number + 1;
  steps.source = collector::StepSource::optimizer;
  steps.list.push_back({is_warm_up ? 0 : number, step_begin_, ticks()});
  open("[ProfilerStep#" + std::to_string(steps.list.back().number));
  Op& op = close();
  op.outer.clear();
  op.begin = trace::Time(std::exchange(step_begin_, ticks()).count);
}

void MadeUpJob::end_process() {
  for (auto& [tid, open] : open_) {
    for (tid_ = tid; !open.empty();) close().is_unfinished = true;
  }
  collector::ProcessStats& process = stats.processes.back();
  process.ops = ended_.back().size();
  process.clock.add({});
  process.clock.add({ticks(), now_});
}

void MadeUpJob::add_traceback(std::uint64_t depth) {
  std::vector<wire::TracebackFrame>& traceback = stats.processes.back().ending.traceback;
  for (const trace::Frame* frame = stack_.get(); frame != nullptr; frame = frame->outer.get())
    traceback.push_back({depth, frame->line, frame->file, frame->function});
  std::ranges::stable_sort(traceback, {}, &wire::TracebackFrame::depth);
}

void MadeUpJob::play(const Op& op, const std::string& thread_name, trace::EventSink& sink) {
  static const trace::SignaturePtr kResult =
      std::make_shared<trace::Signature>(std::vector<trace::Value>(1), trace::Coverage::complete);
  const trace::Thread thread{.tid = op.tid, .name = thread_name};
  std::vector<trace::Ancestor> ancestors;
  ancestors.reserve(op.outer.size());
  for (const Frame& outer : op.outer) ancestors.push_back({outer.call.get(), &outer.cause});
  sink.on_op({.id = op.id,
              .parent = op.outer.empty() ? thread.root : op.outer.back().id,
              .thread = thread,
              .end_thread = thread,
              .call = op.call,
              .result = op.has_raised ? trace::no_values(trace::Coverage::missing) : kResult,
              .cause = op.cause,
              .ancestors = ancestors,
              .inputs = {op.numbers},
              .begin = op.begin,
              .end = op.end,
              .self = op.self,
              .sequence = op.has_gradients_on ? 0 : -1,
              .unfinished = op.is_unfinished});
}

void MadeUpJob::play_gaps_and_gpu(trace::EventSink& sink) const {
  static const trace::KernelFacts kThin{
      .name = "thin",
      .occupancy =
          trace::Occupancy{.theoretical = 1, .expected = 0.02, .blocks_per_multiprocessor = 0.5}};
  const trace::Thread thread{.tid = 1};
  for (const collector::TimeSpan& drop : drops_) {
    trace::Gap gap{thread, drop.begin, drop.end};
    gap.dropped[wire::Dropped::op] = 1;
    sink.on_gap(gap);
  }
  for (const GpuWork& work : gpu_) {
    sink.on_gpu_activity({.shape = work.shape,
                          .kernel = work.shape->name == "thin" ? &kThin : nullptr,
                          .device = 0,
                          .begin = work.begin,
                          .end = work.end,
                          .op = work.op.id,
                          .cause = &work.op.cause,
                          .launch = trace::GpuLaunch{1, work.launched}});
  }
}

void MadeUpJob::play(std::span<trace::EventSink* const> sinks) const {
  for (trace::EventSink* const sink : sinks) {
    for (std::size_t index = 0; index < ended_.size(); ++index) {
      const collector::ProcessStats& process = stats.processes[index];
      sink->on_process(
          {.pid = process.process.pid, .is_main = index == 0, .sources = &process.sources});
      for (const Op& op : ended_[index]) play(op, index == 0 ? "" : "pt_data_worker", *sink);
      if (index == 0) play_gaps_and_gpu(*sink);
      sink->on_process_end();
    }
    sink->on_run_end();
  }
}

tools::Analysis MadeUpJob::analyze() const {
  tools::Analyzer analyzer(tools::Analyzer::Options::of(stats));
  trace::EventSink* const sinks[] = {&analyzer};
  play(sinks);
  return analyzer.report(99);
}

std::string repeated(const std::string& words, int count) {
  std::string all;
  while (count-- > 0) all += ' ' + words + ' ';
  return all;
}

void check_cases(std::string (*describe)(const std::string&), const std::vector<Case>& cases) {
  for (const Case& one : cases) {
    CAPTURE(one.script);
    CHECK(describe(one.script) == one.expected);
  }
}

void check_says(const std::string& text, const std::string& part) {
  const bool is_wanted = !part.starts_with('!');
  CAPTURE(text);
  CAPTURE(part);
  CHECK((text.find(part.substr(is_wanted ? 0 : 1)) != std::string::npos) == is_wanted);
}

}  // namespace optap::test
