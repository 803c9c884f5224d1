#include "tools/diff/profile.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <random>
#include <stdexcept>

#include "formats/trace/memo.hpp"
#include "tools/console.hpp"

namespace optap::tools {
namespace {

/// These two bound the memory. Further names share a row.
constexpr std::size_t kMostComparedSteps = 500;
constexpr std::size_t kMostComparedNames = 10'000;

struct ComparedSpan {
  trace::Time begin = trace::Time::min();
  trace::Time end = trace::Time::max();
};

std::vector<ComparedSpan> spans_to_compare(const collector::ProcessSurvey& main,
                                           const std::optional<collector::StepRange>& chosen) {
  const std::vector<collector::Step>& steps = main.steps.list;
  if (steps.empty() && !chosen) return {{}};
  // The first step allocates, tunes and compiles.
  const collector::StepRange range =
      chosen.value_or(collector::StepRange{.first = steps.size() > 1 ? 1U : 0U});
  std::vector<ComparedSpan> spans;
  collector::span_of(&main, range);
  for (const collector::Step& step : steps) {
    if (range.holds(step.number))
      spans.push_back({main.clock.time(step.begin), main.clock.time(step.end)});
  }
  if (spans.empty()) throw std::runtime_error("none of those steps is whole");
  // Every Nth step could be just those that log or save. The seed keeps the answer the same.
  std::mt19937 random(spans.size());
  std::vector<ComparedSpan> sample;
  std::ranges::sample(spans, std::back_inserter(sample), kMostComparedSteps, random);
  std::ranges::sort(sample, {}, &ComparedSpan::begin);
  return sample;
}

ModuleNames naming_of(const trace::Module& module) {
  const bool is_numbered = module.path.empty() || module.path.starts_with(module.class_name + '_');
  return is_numbered ? ModuleNames::numbers : ModuleNames::paths;
}

struct ModuleRows {
  StepSeries* host = nullptr;
  StepSeries* gpu = nullptr;
};

class StepProfiler final : public trace::EventSink {
 public:
  StepProfiler(StepProfile& profile, std::span<const ComparedSpan> spans)
      : profile_(profile), spans_(spans) {}

  void on_process(const trace::Process& process) override { sources_ = process.sources; }

  void on_op(const trace::Op& op) override {
    widen(op.begin, op.end);
    const std::optional<std::size_t> step = step_at(op.begin);
    const bool is_range = op.call->scope == trace::Scope::user;
    // A range around many steps has its own time between them.
    if (!step || (is_range && op.end > spans_[*step].end)) return;
    // Only a step that the job marked has time of its own, and the other input's may be inferred.
    if (op.call->op->role == trace::Role::step) return;
    StepSeries* const series =
        ops_.get(op.call, [&] { return row(DiffTable::ops, op.call->op->name); });
    charge(series, *step, op.self);
    if (!is_range) charge(modules_of(op.cause).host, *step, op.self);
  }

  // Work goes with the step that asked for it, however late it ran.
  void on_gpu_activity(const trace::GpuActivity& activity) override {
    if (!activity.shape->is_work()) return;
    widen(activity.called(), activity.end);
    const std::optional<std::size_t> step = step_at(activity.called());
    if (!step) return;
    StepSeries* const series =
        kernels_.get(activity.shape, [&] { return row(DiffTable::kernels, activity.name()); });
    const trace::Time time = activity.end - activity.begin;
    charge(series, *step, time);
    if (activity.cause != nullptr) charge(modules_of(*activity.cause).gpu, *step, time);
  }

  /// From the first op or GPU work to the end of the last.
  [[nodiscard]] std::optional<ComparedSpan> extent() const { return extent_; }

 private:
  void widen(trace::Time begin, trace::Time end) {
    const ComparedSpan before = extent_.value_or(ComparedSpan{begin, end});
    extent_ = {std::min(before.begin, begin), std::max(before.end, end)};
  }

  [[nodiscard]] std::optional<std::size_t> step_at(trace::Time time) const {
    const auto next = std::ranges::upper_bound(spans_, time, {}, &ComparedSpan::begin);
    if (next == spans_.begin() || time >= std::prev(next)->end) return std::nullopt;
    return next - spans_.begin() - 1;
  }

  StepSeries* row(DiffTable table, const std::string& name) {
    auto& rows = profile_.tables[static_cast<std::size_t>(table)];
    return &rows[rows.size() < kMostComparedNames || rows.contains(name) ? name : "(other names)"];
  }

  ModuleRows modules_of(const trace::Cause& cause) {
    const trace::Stack& stack = cause.blamed();
    if (!stack || stack->module_frame == nullptr) return {};
    return modules_.get(stack, [&] {
      const trace::Module module = sources_->module_of(*stack->module_frame);
      profile_.module_names = std::max(profile_.module_names, naming_of(module));
      const bool has_path = !module.model.empty() && !module.path.empty();
      const std::string name = has_path ? module.model + '.' + module.path : module.label();
      return ModuleRows{row(DiffTable::modules, name), row(DiffTable::gpu_modules, name)};
    });
  }

  void charge(StepSeries* series, std::size_t step, trace::Time time) const {
    if (series == nullptr) return;
    if (series->calls++ == 0) series->times.resize(spans_.size());
    series->times[step] += static_cast<double>(time.count());
  }

  StepProfile& profile_;
  std::span<const ComparedSpan> spans_;
  std::optional<ComparedSpan> extent_;
  const trace::SourceMap* sources_ = nullptr;
  trace::Memo<trace::Call, StepSeries*> ops_;
  trace::Memo<trace::GpuShape, StepSeries*> kernels_;
  trace::Memo<trace::Frame, ModuleRows> modules_;
};

}  // namespace

StepProfile read_profile(const collector::Job& job, std::uint32_t rank,
                         const std::optional<std::string>& step_marker,
                         const std::optional<collector::StepRange>& steps) {
  if (!job.has_times) throw std::runtime_error("an execution trace has no times");
  const capture::RunFiles& files = job.ranks[job.index_of(rank)].files;
  Progress progress("reading", files.bytes);
  const collector::RunSurvey survey =
      collector::survey_run(files, step_marker, progress.first_pass());
  const collector::ProcessSurvey* const main = survey.main_process();
  constexpr const char* kEmpty = "it holds no op and no GPU work";
  if (main == nullptr) throw std::runtime_error(kEmpty);

  StepProfile profile{.run = survey.id,
                      .rank = rank,
                      .is_distributed = job.is_distributed(),
                      .steps = main->steps.list.size(),
                      .problems = job.problems};
  std::ranges::copy(collector::find_problems(survey), std::back_inserter(profile.problems));
  std::vector<ComparedSpan> spans = spans_to_compare(*main, steps);
  StepProfiler profiler(profile, spans);
  trace::EventSink* const sinks[] = {&profiler};
  collector::assemble_run(files, survey, {.progress = progress.second_pass()}, sinks);

  const std::optional<ComparedSpan> extent = profiler.extent();
  if (!extent) throw std::runtime_error(kEmpty);
  if (profile.steps == 0) spans = {*extent};
  for (const ComparedSpan& span : spans)
    profile.lengths.push_back(static_cast<double>((span.end - span.begin).count()));
  for (auto& table : profile.tables)
    std::erase_if(table, [](const auto& row) { return row.second.calls == 0; });
  return profile;
}

}  // namespace optap::tools
