#include "collector/scan/run_stats.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>

#include "formats/base/units.hpp"

namespace optap::collector {
namespace {

/// Replaces the launcher's options by those of the windows. Returns false if their markers differ.
bool take_options_of_windows(RunStats& run) {
  std::optional<capture::WindowOpened> all;
  bool has_one_marker = true;
  for (const auto& [number, window] : run.journal.windows) {
    if (!run.windows.contains(number)) continue;
    if (!all) all = window;
    has_one_marker &= window.step_marker == all->step_marker;
    const bool all_have_arguments =
        all->sources.has("arguments") && window.sources.has("arguments");
    for (const wire::SourceInfo& source : wire::kSources) {
      if (window.sources.has(source)) all->sources.set(source, true);
    }
    all->sources.set("arguments", all_have_arguments);
  }
  if (!all || !run.journal.started) return true;
  run.journal.started->sources = all->sources;
  if (has_one_marker) run.journal.started->step_marker = all->step_marker;
  if (!all->sources.has("gpu") && !run.journal.no_gpu)
    run.journal.no_gpu = {std::string(capture::kGpuTurnedOff), true};
  return has_one_marker;
}

/// GPU records come late, so those of the last steps before a hole were evicted with it. Such a
/// step is not whole: it would show an idle GPU.
void drop_steps_without_gpu_work(ProcessStats& process) {
  std::erase_if(process.steps.list, [&](const Step& step) {
    return std::ranges::any_of(process.awaiting_gpu, [&](const auto& stretch) {
      return step.end > stretch.first && step.end <= stretch.second;
    });
  });
}

}  // namespace

bool RunStats::is_closed() const {
  return journal.ended ||
         (has_windows() && std::ranges::all_of(windows, [&](std::uint32_t window) {
            return window != capture::kRecent && window <= journal.last_closed_window;
          }));
}

const ProcessStats* RunStats::main_process() const {
  const auto best = std::ranges::max_element(processes, {}, [&](const ProcessStats& process) {
    const bool has_only_steps = process.steps.source == StepSource::job &&
                                process.ops == process.steps.list.size() &&
                                !process.gpu.has_activity();
    return std::tuple(
        !process.is_outsider, rank && process.rank, process.has_events() && !has_only_steps,
        process.steps.source != StepSource::none, process.steps.source != StepSource::model);
  });
  return best != processes.end() ? &*best : nullptr;
}

StepSpans RunStats::steps_with_ops() const {
  const ProcessStats* const main = live ? nullptr : main_process();
  if (main == nullptr) return held_steps;
  StepSpans pieces;
  for (const Step& step : main->steps.list) capture::add_steps(pieces, step.number, step.number);
  const auto skipped = unread.find(main->number);
  if (skipped == unread.end()) return pieces;
  pieces.insert(pieces.end(), skipped->second.steps.begin(), skipped->second.steps.end());
  std::ranges::sort(pieces);
  StepSpans spans;
  for (const auto& [first, last] : pieces) capture::add_steps(spans, first, last);
  return spans;
}

std::optional<std::string> RunStats::why_evicted() const {
  for (const auto& [window, reason] : journal.evictions) {
    if (live || windows.empty() || windows.contains(window)) return reason;
  }
  return std::nullopt;
}

std::optional<std::string> RunStats::why_no_gpu() const {
  std::string reason = journal.no_gpu ? journal.no_gpu->reason : "the job did not start CUDA";
  for (const ProcessStats& process : processes) {
    if (!process.gpu.status) continue;
    if (process.gpu.status->coverage != wire::GpuStatus::kNone) return std::nullopt;
    reason = process.gpu.status->error;
  }
  return reason;
}

RunStats scan_run(const capture::RunFiles& files, const std::optional<std::string>& step_marker,
                  const capture::ReadProgress& progress) {
  RunStats run{.id = files.id,
               .windows = files.windows,
               .rank = files.rank,
               .bytes = files.bytes,
               .unread = files.unread};
  const auto damage = files.journal ? capture::read_journal(*files.journal, run.journal)
                                    : std::string("the journal is missing");
  if (damage) run.damage.push_back(*damage);
  run.skipped_records = run.journal.skipped_entries;
  const std::string jobs_marker = run.journal.started ? run.journal.started->step_marker : "";
  const bool has_one_marker = take_options_of_windows(run);
  const std::string recorded_marker = run.journal.started ? run.journal.started->step_marker : "";
  run.step_marker = step_marker.value_or(recorded_marker);
  run.has_jobs_marker = has_one_marker && run.step_marker == jobs_marker;
  // A collector that stopped storing, evicted or never finished explains streams that break off.
  const bool should_be_whole = run.is_closed() && !run.journal.stopped && !run.why_evicted();
  for (std::string& pack : run.contents.add_packs(files)) run.damage.push_back(std::move(pack));

  for (const auto& [number, segments] : files.processes) {
    ProcessScanner scanner(run.step_marker, false,
                           has_one_marker && run.step_marker == recorded_marker);
    const capture::ProcessReading reading =
        capture::read_process(segments, scanner, progress, false);
    run.damage.insert(run.damage.end(), reading.damage.begin(), reading.damage.end());
    run.skipped_records += reading.skipped_records;
    if (should_be_whole && !reading.is_whole && reading.damage.empty()) {
      run.damage.push_back(fmt::format("{} is truncated, or the segments after it are missing",
                                       segments.rbegin()->second.path.filename().string()));
    }
    // An op whose begin was evicted is held after all, from the hole's end on.
    if (auto& ended = run.journal.ended; ended && !run.has_windows())
      ended->unstored_ops -= std::min(ended->unstored_ops, reading.straddling_ops);
    if (!reading.process) continue;
    ProcessStats& process = run.processes.emplace_back(scanner.stats());
    process.process = *reading.process;
    process.number = number;
    if (run.why_evicted()) drop_steps_without_gpu_work(process);
    process.is_outsider = files.rank && files.rank->outsiders.contains(number);
    process.replay.check_against(run.contents);
    for (const std::string& cubin : process.gpu.cubins) run.cubins.add(files, cubin);
  }
  run.damage.insert(run.damage.end(), run.cubins.damage().begin(), run.cubins.damage().end());
  const std::uint64_t present =
      files.processes.size() + (files.rank ? files.rank->other_processes : 0);
  if (should_be_whole && !run.has_windows() && run.journal.ended->processes > present) {
    run.damage.push_back(
        fmt::format("the files of {} are missing",
                    text::counted(run.journal.ended->processes - present, "process")));
  }
  std::ranges::stable_sort(run.processes, {}, [](const auto& one) { return one.process.start; });
  return run;
}

}  // namespace optap::collector
