#include "tools/summary/text.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "collector/scan/diagnostics.hpp"
#include "formats/base/escape.hpp"
#include "formats/base/units.hpp"
#include "tools/analysis/steps/step_times.hpp"
#include "tools/summary/gpu_health_summary.hpp"
#include "tools/summary/history_summary.hpp"
#include "tools/summary/serving_summary.hpp"
#include "tools/terminal/text_page.hpp"

namespace optap::tools {
namespace {

using collector::ProcessStats;
using collector::RunStats;
using collector::StepSource;
using text::counted;
using text::duration;

constexpr std::size_t kLongestCommand = 300;

std::string extent_of(const RunStats& run, const EventCounts& counts) {
  const ProcessCounts total = counts.total();
  const std::uint64_t kernels = total.of(trace::GpuKind::kernel);
  const std::uint64_t active = counts.active_processes();
  if (active == 0 && std::ranges::any_of(run.processes, &ProcessStats::has_events))
    return "no ops on record in those steps";
  const bool has_torch =
      std::ranges::any_of(run.processes, [](const auto& one) { return one.torch.has_value(); });
  if (active == 0 && has_torch && collector::find_diagnostics(run).empty()) {
    return run.has_windows() ? "no ops: none began in the window"
                             : "no ops: the job loaded PyTorch and ran none";
  }
  if (active == 0) return "no ops and no GPU work";
  return fmt::format("{}{} on {} in {}, {}", counted(total.ops, "op"),
                     kernels > 0 ? " and " + counted(kernels, "kernel") : "",
                     counted(total.threads, "thread"),
                     counted(active + run.merged_processes, "process"), text::byte_size(run.bytes));
}

/// Returns text such as "1, 2, and what the flight recorder holds".
std::string windows_of(const RunStats& run) {
  std::vector<std::string> names;
  for (const std::uint32_t window : run.windows) {
    if (window != capture::kRecent) names.push_back(std::to_string(window));
  }
  if (run.windows.contains(capture::kRecent)) names.emplace_back("what the flight recorder holds");
  return fmt::format("{}{}", fmt::join(names, ", "),
                     names.size() > 1 ? "; --window N reads one" : "");
}

/// The collector's own totals of a job with windows have no steps, and count what has been evicted.
std::string live_windows_of(const RunStats& run) {
  const auto& windows = run.journal.windows;
  if (!windows.contains(capture::kRecent)) {
    return fmt::format("traced {} in {}, {}", counted(run.total(&ProcessStats::ops), "op"),
                       counted(windows.size(), "window"), text::byte_size(run.bytes));
  }
  return fmt::format(
      "the flight recorder keeps {}{}", text::byte_size(run.bytes),
      windows.size() > 1 ? ", with " + counted(windows.size() - 1, "saved window") : "");
}

std::string origin_of(StepSource source, const RunStats& run) {
  if (source == StepSource::job) return "marked by the job";
  if (source == StepSource::marker) return fmt::format("inferred from '{}'", run.step_marker);
  if (source == StepSource::model) return "inferred from the calls of models";
  return "inferred from optimizer steps";
}

/// Takes `StepTimes` or a `StepHistory`.
std::string spread_of(const auto& times) {
  if (times.fastest.number == times.slowest.number) return duration(times.median);
  return fmt::format("median {}, fastest {}, slowest {} (#{})", duration(times.median),
                     duration(times.fastest.length), duration(times.slowest.length),
                     times.slowest.number);
}

std::string selection_of(StepRange range) {
  if (range.is_open_ended()) return fmt::format("step {} and all that follows", range.first);
  return range.end == range.first + 1 ? fmt::format("step {}", range.first)
                                      : fmt::format("steps {} to {}", range.first, range.end - 1);
}

void add_heading(TextPage& page, const Summary& summary) {
  const RunStats& run = summary.stats;
  const auto& started = run.journal.started;
  page.field("Run", started && !started->host.empty()
                        ? fmt::format("{} on {}", run.id, started->host)
                        : run.id);
  if (started)
    page.field("Command", shortened(text::shell_command(started->command), kLongestCommand));
  if (run.journal.ended && run.journal.ended->wait_status) {
    page.field("Ended", ending_of(*run.journal.ended->wait_status));
  }
  if (!run.windows.empty()) page.field("Windows", windows_of(run));
  if (summary.steps) page.field("Only", selection_of(*summary.steps) + " (--steps)");
  if (run.processes.empty()) return;
  const bool bare = started && !started->sources.has("arguments");
  page.field("Traced",
             extent_of(run, summary.counts) + (bare ? "; no inputs or outputs (--no-args)" : ""));
}

/// A server may have several workers, and the steps that are shown are those of one.
std::optional<std::string> steps_of_other_processes(const RunStats& run) {
  const ProcessStats* const main = run.main_process();
  std::uint64_t steps = 0;
  std::uint64_t processes = 0;
  for (const ProcessStats& one : run.processes) {
    if (&one == main || !one.steps.are_calls || one.steps.list.empty()) continue;
    steps += one.steps.list.size();
    ++processes;
  }
  if (main == nullptr || steps == 0) return std::nullopt;
  return fmt::format("these are of process {}, and leave out {} of {} more", main->process.pid,
                     counted(steps, "recorded step"), processes);
}

void add_steps(TextPage& page, const RunStats& run, const StepTimes& times) {
  if (times.steps.empty()) {
    page.field("Steps", run.has_windows() || times.source != StepSource::none
                            ? "no whole step found"
                            : "none found");
    for (const std::string& advice : times.advice) page.field("", advice);
    return;
  }
  page.field("Steps", fmt::format("{}, {}", text::grouped(times.steps.size()),
                                  origin_of(times.source, run)));
  page.field("", spread_of(times));
}

void add_history(TextPage& page, const Summary& summary) {
  const StepHistory& history = *summary.history;
  page.field("Steps", fmt::format("{}, {}", text::grouped(history.steps),
                                  origin_of(history.source, summary.stats)));
  page.field("", spread_of(history));
  add_history_notes(page, summary);
}

void add_evaluation(TextPage& page, const Analysis& analysis) {
  const StepCosts& times = analysis.breakdown.evaluation;
  const auto steps =
      std::ranges::count_if(times, [](trace::Time time) { return time > trace::Time{}; });
  if (steps == 0) return;
  page.field("", fmt::format("evaluation passes take {} in {}", duration(sum_of(times)),
                             counted(static_cast<std::uint64_t>(steps), "step")));
}

void add_devices(TextPage& page, const RunStats& run, const GpuReport& gpu) {
  if (const std::optional<std::string> reason = run.why_no_gpu()) {
    // A reason that the user did not expect is a warning, and comes with those.
    const auto diagnostics = collector::find_diagnostics(run);
    if (std::ranges::count(diagnostics, collector::DiagnosticKind::no_gpu,
                           &collector::Diagnostic::kind) == 0)
      page.field("GPU", "not traced: " + *reason);
  } else if (gpu.devices.empty()) {
    page.field("GPU", "traced, and given no work");
  }
  const bool several = std::ranges::any_of(
      gpu.devices, [&](const DeviceUse& use) { return use.pid != gpu.devices[0].pid; });
  for (const DeviceUse& use : gpu.devices) {
    const trace::Time others = use.parts.of(GpuPart::other_processes);
    page.field(fmt::format("GPU {}", use.id),
               fmt::format("busy {} ({}), idle {}{}{}{}", duration(use.busy),
                           share(use.busy, use.extent()), duration(use.idle),
                           others > trace::Time{} ? ", other processes " + duration(others) : "",
                           use.name.empty() ? "" : "; " + use.name,
                           several ? fmt::format("; process {}", use.pid) : ""));
    add_gpu_health(page, use.health);
  }
}

}  // namespace

std::string thread_state_text(const std::string& state) {
  if (state.empty()) return "";
  if (state == "unknown" || state == "sleep") return ", asleep";
  if (state == "running" || state == "stopped") return ", " + state;
  const std::string what = state == "poll" ? "descriptor" : state;
  return fmt::format(", waiting for {} {}", state == "GIL" ? "the" : "a", what);
}

std::string summary_text(const Summary& summary) {
  const RunStats& run = summary.stats;
  const Analysis& analysis = summary.analysis;
  const JobSummary& job = summary.job;
  TextPage page;
  add_xid_errors(page, job.diagnostics);
  if (summary.failure) add_failure(page, *summary.failure);
  if (job.job.has_times &&
      (run.total(&ProcessStats::ops) > 0 || !analysis.gpu.devices.empty() || summary.history))
    add_findings(page, analysis.findings,
                 run.rank ? fmt::format("Findings on rank {}", run.rank->rank) : "Findings");
  add_incidents(page, summary);
  if (run.rank) {
    add_job(page, job);
    page.line();
    page.field("Rank", fmt::format("{}; --rank N shows another", run.rank->rank));
  }
  add_heading(page, summary);
  if (summary.history) {
    add_history(page, summary);
  } else if (run.total(&ProcessStats::ops) > 0) {
    add_steps(page, run, analysis.steps);
  }
  if (const std::optional<std::string> others = steps_of_other_processes(run))
    page.field("", *others);
  add_evaluation(page, analysis);
  add_serving(page, analysis);
  add_devices(page, run, analysis.gpu);
  if (!run.rank) add_warnings(page, job);
  add_tables(page, analysis, summary.history, job.top);
  return page.text();
}

std::vector<std::string> summary_lines(const RunStats& run) {
  std::vector<std::string> lines;
  if (run.live && run.has_windows()) {
    if (!run.journal.windows.empty()) lines.push_back(live_windows_of(run));
  } else if (!run.processes.empty()) {
    lines.push_back("traced " + extent_of(run, EventCounts::of_whole(run)));
  }
  if (const StepTimes times = step_times(run); !times.steps.empty() && !run.why_evicted()) {
    lines.push_back(fmt::format("{}: {}", counted(times.steps.size(), "step"), spread_of(times)));
  } else if (run.counted_steps > 0) {
    lines.push_back(counted(run.counted_steps, "step"));
  }
  if (std::optional<std::string> others = steps_of_other_processes(run))
    lines.push_back(std::move(*others));
  if (!run.incidents.empty()) lines.push_back(incidents_in_words(run.incidents));
  for (std::string& line : rank_lines(run.journal)) lines.push_back(std::move(line));
  for (collector::Diagnostic& diagnostic : collector::find_diagnostics(run)) {
    lines.push_back(std::move(diagnostic.message));
  }
  return lines;
}

}  // namespace optap::tools
