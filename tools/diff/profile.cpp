#include "tools/diff/profile.hpp"

#include <fmt/format.h>

#include <iterator>
#include <numeric>
#include <random>
#include <stdexcept>

#include "formats/base/pointer_cache.hpp"
#include "tools/analysis/analyzer.hpp"
#include "tools/analysis/failure.hpp"
#include "tools/analysis/ops/op_classifier.hpp"
#include "tools/diff/history_profile.hpp"
#include "tools/processor/job/segment_choice.hpp"

namespace optap::tools {
namespace {

/// This bounds the memory. Further names share a row.
constexpr std::size_t kMostComparedNames = 10'000;
constexpr std::size_t kMostComparedFunctions = 200;

double as_nanoseconds(trace::Time time) {
  return static_cast<double>(time.count());
}

struct ComparedSpan : collector::TimeSpan {
  std::size_t index = 0;              ///< It counts among all steps of the run.
  std::optional<std::size_t> sample;  ///< This is its index in `StepSeries::times`.
  std::int32_t tid = 0;               ///< It is known only of a call.
};

/// Returns the steps in the order of their times. Without a whole step, one span holds everything.
std::vector<ComparedSpan> spans_to_compare(const collector::ProcessStats& main,
                                           const std::optional<StepRange>& chosen,
                                           StepProfile& profile) {
  const std::vector<collector::Step>& steps = main.steps.list;
  const collector::TimeSpan whole = chosen ? span_of(&main, *chosen) : collector::TimeSpan{};
  std::vector<ComparedSpan> spans;
  // The first step allocates, tunes and compiles.
  const StepRange range = chosen.value_or(StepRange{.first = steps.size() > 1 ? 1U : 0U});
  for (std::size_t index = 0; index < steps.size(); ++index) {
    const collector::Step& step = steps[index];
    // The history does not tell models apart.
    trace::StepClass step_class = step.form.step_class();
    step_class.model = 0;
    if (!range.holds(step.number) || step_class != profile.only.value_or(step_class)) continue;
    spans.push_back({{main.clock.time(step.begin), main.clock.time(step.end)}, index});
    if (main.steps.are_calls) spans.back().tid = main.threads.at(step.thread).tid;
    profile.by_class[step_class].push_back(as_nanoseconds(spans.back().end - spans.back().begin));
  }
  profile.table_steps = std::max<std::size_t>(spans.size(), 1);
  if (spans.empty()) return {{whole, 0, 0}};
  std::ranges::stable_sort(spans, {}, &ComparedSpan::begin);

  const collector::Step* previous = nullptr;
  for (const ComparedSpan& span : spans) {
    const collector::Step& step = steps[span.index];
    // What passes between two windows is not on record.
    const auto follows = [&] {
      const auto boundary = std::ranges::lower_bound(main.boundaries, previous->end, {},
                                                     &capture::WindowBoundary::ticks);
      return previous->number + 1 == step.number && previous->end < step.begin &&
             (boundary == main.boundaries.end() || boundary->ticks > step.begin);
    };
    const bool has_gap = previous != nullptr && !main.steps.are_calls && follows();
    profile.numbers.push_back(step.number);
    profile.lengths.push_back(as_nanoseconds(span.end - span.begin));
    profile.gaps.push_back(has_gap ? as_nanoseconds(span.begin - main.clock.time(previous->end))
                                   : 0);
    previous = &step;
  }

  // Every Nth step could be just those that log or save. The seed keeps the answer the same.
  std::vector<std::size_t> order(spans.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::mt19937(spans.size()));
  for (std::size_t position = 0; position < profile.sampled_steps(); ++position)
    spans[order[position]].sample = position;
  return spans;
}

template <class Times>
std::vector<PartSeries> series_of(std::span<const std::string_view> names, Times StepParts::* side,
                                  const Breakdown& breakdown, std::span<const ComparedSpan> spans) {
  std::vector<PartSeries> parts;
  for (std::size_t part = 0; part < names.size(); ++part) {
    PartSeries& series = parts.emplace_back(PartSeries{diff_name_of(names[part])});
    for (const ComparedSpan& span : spans)
      series.times.push_back(as_nanoseconds((breakdown.steps.at(span.index).*side)[part]));
  }
  return parts;
}

void add_parts(const Breakdown& breakdown, std::span<const ComparedSpan> spans,
               StepProfile& profile) {
  profile.host_parts = series_of(kHostParts, &StepParts::host, breakdown, spans);
  profile.host_parts.push_back({"between_steps", profile.gaps});
  if (breakdown.device) profile.gpu_parts = series_of(kGpuParts, &StepParts::gpu, breakdown, spans);
  if (breakdown.causes.empty()) return;
  const auto add_cause = [&](std::string_view name, const auto& time_in) {
    PartSeries& series = profile.causes.emplace_back(PartSeries{name});
    for (const ComparedSpan& span : spans)
      series.times.push_back(as_nanoseconds(time_in(span.index)));
  };
  for (std::size_t cause = 0; cause < static_cast<std::size_t>(CausePart::unknown); ++cause)
    add_cause(kCauseParts[cause], [&](std::size_t step) { return breakdown.causes[step][cause]; });
  add_cause("evaluation", [&](std::size_t step) {
    return breakdown.evaluation.empty() ? trace::Time{} : breakdown.evaluation[step];
  });
}

/// A function's name leaves out its folder and its line, which differ between two checkouts.
void add_functions(const Analysis& analysis, std::span<const ComparedSpan> spans,
                   StepProfile& profile) {
  std::vector<const ComparedSpan*> by_index(analysis.steps.steps.size());
  for (const ComparedSpan& span : spans) by_index.at(span.index) = &span;
  for (const PythonFunction& row : analysis.python_functions) {
    constexpr std::string_view kWhere[] = {"", ", on another thread", ", in workers"};
    const std::string& file = row.function.file;
    StepSeries& series = profile.tables[static_cast<std::size_t>(DiffTable::functions)][fmt::format(
        "{} ({}){}", row.function.function, file.substr(file.rfind('/') + 1),
        kWhere[static_cast<std::size_t>(row.where)])];
    series.times.resize(profile.sampled_steps());
    for (const SampledFunction::InStep& in_step : row.steps) {
      const ComparedSpan* const span = by_index.at(in_step.step);
      if (span == nullptr) continue;
      series.total += as_nanoseconds(in_step.time);
      if (span->sample) series.times[*span->sample] += as_nanoseconds(in_step.time);
    }
  }
}

StepLosses losses_of(const collector::RunStats& stats,
                     std::span<const collector::Diagnostic> diagnostics) {
  StepLosses losses;
  for (const collector::Diagnostic& diagnostic : diagnostics) {
    const collector::LostSteps lost = diagnostic.info().lost_steps;
    if (lost == collector::LostSteps::any) losses.within = diagnostic.message;
    if (lost == collector::LostSteps::middle) losses.evicted = diagnostic.message;
    if (lost == collector::LostSteps::last) losses.end = diagnostic.message;
    if (lost == collector::LostSteps::maybe_last) losses.failure = diagnostic.message;
  }
  const collector::ProcessStats* const main = stats.main_process();
  if (has_failed(stats) && (main == nullptr || !is_paused_at_end(*main)))
    losses.failure = "the job failed";
  return losses;
}

ModuleNames naming_of(const trace::Module& module) {
  const bool is_numbered = module.path.empty() || module.path.starts_with(module.class_name + '_');
  return is_numbered ? ModuleNames::numbers : ModuleNames::paths;
}

struct ModuleRows {
  StepSeries* host = nullptr;
  StepSeries* gpu = nullptr;
};

StepTimes times_of(std::span<const ComparedSpan> spans) {
  StepTimes times{.are_calls = spans[0].tid != 0};
  // Where one span holds everything, it may have no bounds.
  const trace::Time most = trace::Time::max() / 2;
  for (const ComparedSpan& span : spans) {
    const trace::Time begin = std::max(span.begin, -most);
    times.steps.push_back(
        {.length = std::min(span.end, most) - begin, .begin = begin, .tid = span.tid});
  }
  return times;
}

class StepProfiler final
    : public trace::Ignoring<trace::Thread, trace::FrameSpan, trace::Allocation, trace::TrackEvent,
                             trace::GpuRange, trace::Resource, trace::ProcessEnd, trace::RunEnd,
                             trace::ThreadSample, trace::Stall> {
 public:
  StepProfiler(StepProfile& profile, std::span<const ComparedSpan> spans)
      : profile_(profile), spans_(spans), index_(times_of(spans)) {}

  void on_process(const trace::Process& process) override { sources_ = process.sources; }

  void on_op(const trace::Op& op) override {
    widen(op.begin, op.end);
    const OpClass& op_class = classifier_.of(op);
    const std::optional<std::size_t> step = step_at(op.begin, op.thread.tid);
    const bool is_range = op.call->scope == trace::Scope::user;
    // A range around many steps has its own time between them.
    if (!step || (is_range && op.end > spans_[*step].end)) return;
    // Only a step that the job marked has time of its own, and the other input's may be inferred.
    if (op.call->op->role == trace::Role::step) return;
    const auto find_row = [&] {
      return row(DiffTable::ops, std::string(row_name(*op.call, op_class)));
    };
    const std::uint64_t calls = op_class.reenters ? 0 : 1;
    charge(op_class.traces ? find_row() : ops_.get(op.call, find_row), *step, op.self, calls);
    if (!is_range) charge(modules_of(op.cause).host, *step, op.self, calls);
  }

  // A step whose marker was dropped runs on into the next.
  void on_gap(const trace::Gap& gap) override {
    if (gap.dropped[wire::Dropped::op] + gap.dropped[wire::Dropped::end] > 0 &&
        gap.begin < spans_.back().end && gap.end > spans_.front().begin)
      profile_.losses.within = "ops of those steps were dropped, because the collector fell behind";
  }

  // Work goes with the step that asked for it, however late it ran.
  void on_gpu_activity(const trace::GpuActivity& activity) override {
    if (!activity.shape->is_work()) return;
    widen(activity.called(), activity.end);
    const std::optional<std::size_t> step =
        step_at(activity.called(), activity.launch ? activity.launch->tid : 0);
    if (!step) return;
    StepSeries* const series =
        kernels_.get(activity.shape, [&] { return row(DiffTable::kernels, activity.name()); });
    const trace::Time time = activity.end - activity.begin;
    charge(series, *step, time);
    if (const trace::Cause* const cause = activity.charged_cause())
      charge(modules_of(*cause).gpu, *step, time);
  }

  /// Returns the span from the first op or GPU work to the end of the last.
  [[nodiscard]] std::optional<collector::TimeSpan> extent() const { return extent_; }

 private:
  void widen(trace::Time begin, trace::Time end) {
    if (end < spans_.front().begin) return;
    const collector::TimeSpan before = extent_.value_or(collector::TimeSpan{begin, end});
    extent_ = {std::min(before.begin, begin), std::max(before.end, end)};
  }

  [[nodiscard]] std::optional<std::size_t> step_at(trace::Time time, std::int32_t tid) const {
    index_.follow_thread(tid);
    return index_.at(time);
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

  void charge(StepSeries* series, std::size_t step, trace::Time time,
              std::uint64_t calls = 1) const {
    if (series == nullptr) return;
    series->calls += calls;
    if (series->times.empty()) series->times.resize(std::min(spans_.size(), kMostSampledSteps));
    series->total += as_nanoseconds(time);
    if (const std::optional<std::size_t> position = spans_[step].sample)
      series->times[*position] += as_nanoseconds(time);
  }

  StepProfile& profile_;
  std::span<const ComparedSpan> spans_;
  StepIndex index_;
  std::optional<collector::TimeSpan> extent_;
  const trace::SourceMap* sources_ = nullptr;
  OpClassifier classifier_;
  trace::PointerCache<trace::Call, StepSeries*> ops_;
  trace::PointerCache<trace::GpuShape, StepSeries*> kernels_;
  trace::PointerCache<trace::Frame, ModuleRows> modules_;
};

/// A range without an end reaches to the last step that is held.
std::optional<std::uint64_t> first_absent(collector::StepSpans held, StepRange range) {
  std::ranges::sort(held);
  std::uint64_t next = range.first;
  for (const auto& [first, last] : held) {
    if (first > next) return next;
    next = last + 1;
  }
  return next < range.end && !range.is_open_ended() ? std::optional(next) : std::nullopt;
}

}  // namespace

std::optional<std::string> why_steps_are_lost(const StepLosses& losses,
                                              const collector::StepSpans& held, std::size_t others,
                                              const std::optional<StepRange>& range) {
  if (losses.within) return losses.within;
  if (range) {
    if (const std::optional<std::uint64_t> absent = first_absent(held, *range))
      return fmt::format("it lacks step {}, which --steps names", *absent);
    if (!range->is_open_ended()) return std::nullopt;
  }
  if (losses.evicted && (!range || held.empty())) return losses.evicted;
  if (losses.end) return losses.end;
  std::uint64_t count = 0;
  for (const auto& [first, last] : held) count += last - first + 1;
  if (!losses.failure || (!held.empty() && count >= others)) return std::nullopt;
  if (held.empty()) return losses.failure;
  return fmt::format("{}, and it has {} of the other input's {} steps", *losses.failure, count,
                     others);
}

collector::StepSpans StepProfile::held_steps() const {
  if (whole_run) return whole_run->held;
  collector::StepSpans spans;
  for (const std::uint64_t number : numbers) capture::add_steps(spans, number, number);
  return spans;
}

std::vector<double> StepProfile::periods() const {
  std::vector<double> sums(lengths.size());
  std::ranges::transform(lengths, gaps, sums.begin(), std::plus());
  return sums;
}

std::string StepProfile::label(const std::filesystem::path& input) const {
  return is_distributed ? fmt::format("{}, rank {}", input.string(), rank) : input.string();
}

StepProfile read_profile(const Job& job, std::size_t index, const ProfileChoice& choice,
                         Progress& progress) {
  const auto& step_marker = choice.step_marker;
  const auto& steps = choice.steps;
  if (!job.has_times) throw std::runtime_error("an execution trace has no times");
  capture::RunFiles files = job.ranks[index].files;
  if (!steps && !step_marker) skip_middle_segments(files, {});
  collector::RunStats stats = collector::scan_run(files, step_marker, progress.first_pass());
  for (collector::ProcessStats& process : stats.processes) {
    if (choice.ignores_steps) process.steps = {};
  }
  const std::optional<StepHistory> history =
      choice.of_whole_run ? read_step_history(files, stats, {steps.value_or(StepRange{})})
                          : std::nullopt;
  StepProfile profile{.run = stats.id,
                      .rank = job.ranks[index].rank,
                      .is_distributed = job.is_distributed(),
                      .only = choice.only,
                      .diagnostics = job.diagnostics};
  std::ranges::copy(collector::find_diagnostics(stats), std::back_inserter(profile.diagnostics));
  const auto is_chosen = [&](const StepTime& step) {
    return !choice.only || (step.form.kind == choice.only->kind &&
                            step.form.step_class().size == choice.only->size);
  };
  if (!history || std::ranges::any_of(
                      step_times(stats, steps.value_or(StepRange{.first = 1})).steps, is_chosen)) {
    profile = profile_steps(std::move(profile), stats, steps, [&](auto sinks) {
      process_run(files, stats, {.progress = progress.second_pass()}, sinks);
    });
  }
  if (!history) return profile;
  profile.losses = losses_of(stats, profile.diagnostics);
  if (has_failed(stats)) profile.losses.failure = "the job failed";
  use_history(*history, steps.has_value(), profile);
  return profile;
}

StepProfile profile_steps(StepProfile profile, const collector::RunStats& stats,
                          const std::optional<StepRange>& steps,
                          const std::function<void(std::span<trace::EventSink* const>)>& play) {
  const collector::ProcessStats* const main = stats.main_process();
  constexpr const char* kEmpty = "it holds no op and no GPU work";
  if (main == nullptr) throw std::runtime_error(kEmpty);
  profile.steps = main->steps.list.size();
  profile.source = main->steps.source;
  profile.losses = losses_of(stats, profile.diagnostics);
  const std::vector<ComparedSpan> spans = spans_to_compare(*main, steps, profile);
  // Steps that are found by another marker than the job's are numbered on through an eviction.
  const collector::TimeSpan compared{spans.front().begin, spans.back().end};
  if (profile.losses.evicted &&
      std::ranges::any_of(main->boundaries, [&](const capture::WindowBoundary& boundary) {
        return !boundary.opens && compared.holds(main->clock.time(boundary.ticks));
      }))
    profile.losses.within = profile.losses.evicted;
  StepProfiler profiler(profile, spans);
  Analyzer analyzer(Analyzer::Options::of(stats));
  trace::EventSink* const sinks[] = {&profiler, &analyzer};
  play(sinks);

  const std::optional<collector::TimeSpan> extent = profiler.extent();
  if (!extent) throw std::runtime_error(steps ? fmt::format("{} in those steps", kEmpty) : kEmpty);
  if (profile.numbers.empty()) {
    profile.lengths = {as_nanoseconds(spans[0].overlap(extent->begin, extent->end))};
    profile.gaps = {0};
  } else {
    const Analysis analysis = analyzer.report(kMostComparedFunctions);
    add_parts(analysis.breakdown, spans, profile);
    add_functions(analysis, spans, profile);
  }
  for (auto& table : profile.tables)
    std::erase_if(table,
                  [](const auto& row) { return row.second.calls == 0 && row.second.total == 0; });
  return profile;
}

}  // namespace optap::tools
