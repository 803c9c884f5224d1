#include "collector/scan/diagnostics.hpp"

#include <fmt/format.h>

#include <set>
#include <span>

#include "formats/base/units.hpp"
#include "formats/trace/missing_fields.hpp"

namespace optap::collector {
namespace {

using text::counted;

/// A shorter wait for the collector is lost in the noise of any job.
constexpr std::chrono::milliseconds kNotableStall{10};

/// "steps 0-4 and 996-999"
std::string steps_in_words(const StepSpans& spans) {
  constexpr std::size_t kMostListed = 8;
  std::string words = spans.size() == 1 && spans[0].first == spans[0].second ? "step " : "steps ";
  for (std::size_t index = 0; index < spans.size(); ++index) {
    const bool is_last = index + 1 == spans.size();
    if (index == kMostListed && !is_last) words += ", ...";
    if (index >= kMostListed && !is_last) continue;
    const auto [first, last] = spans[index];
    words += fmt::format("{}{}", index == 0 ? "" : is_last ? " and " : ", ", first);
    if (last != first) words += fmt::format("-{}", last);
  }
  return words;
}

std::string what_is_held(const RunStats& run) {
  StepSpans spans = run.held_steps;
  const ProcessStats* const main = run.live ? nullptr : run.main_process();
  for (const Step& step : main != nullptr ? main->steps.list : std::span<const Step>()) {
    if (spans.empty() || step.number != spans.back().second + 1)
      spans.emplace_back(step.number, step.number);
    spans.back().second = step.number;
  }
  if (spans.empty()) return run.processes.empty() ? "it holds none" : "it holds no whole step";
  // Only the job's own count goes on through an evicted stretch.
  if (main != nullptr && main->steps.source != StepSource::job && run.journal.started &&
      run.journal.started->step_marker != run.step_marker) {
    return fmt::format(
        "it holds {} by this marker, and their numbers leave out those that were evicted",
        counted(main->steps.list.size(), "step"));
  }
  return "it holds " + steps_in_words(spans);
}

void diagnose_storage(const RunStats& run, std::vector<Diagnostic>& diagnostics) {
  const capture::Journal& journal = run.journal;
  for (const std::string& damage : run.damage)
    diagnostics.push_back({DiagnosticKind::damaged, damage});
  if (journal.started && !run.is_closed() && !run.live) {
    diagnostics.push_back({DiagnosticKind::incomplete,
                           "the collector did not finish: it was killed, or is still running. Ops "
                           "after its last flush are missing, and were not counted"});
  }
  if (const std::optional<std::string> reason = run.why_evicted()) {
    diagnostics.push_back({DiagnosticKind::evicted, fmt::format("{}{}; {}", trace::kEvictionWarning,
                                                                *reason, what_is_held(run))});
  }
  if (journal.stopped) {
    const std::string lost = journal.ended && journal.evictions.empty()
                                 ? counted(journal.ended->unstored_ops, "later op")
                                 : "later ops";
    diagnostics.push_back(
        {DiagnosticKind::stopped, fmt::format("{}, so {} went unstored", *journal.stopped, lost)});
  }
  for (const std::string& untraced : journal.untraced_entries)
    diagnostics.push_back({DiagnosticKind::untraced, untraced});
}

void diagnose_rings(const RunStats& run, std::vector<Diagnostic>& diagnostics) {
  if (const std::uint64_t gaps = run.total(&ProcessStats::gaps)) {
    std::string message =
        fmt::format("dropped {} in {}, because the collector fell behind",
                    counted(run.total(&ProcessStats::dropped_ops), "op"), counted(gaps, "gap"));
    if (const std::uint64_t ends = run.total(&ProcessStats::dropped_ends)) {
      message += fmt::format("; also the ends of {}", counted(ends, "op"));
    }
    diagnostics.push_back({DiagnosticKind::dropped, message});
  }
  std::chrono::nanoseconds stalled{};
  for (const ProcessStats& process : run.processes) stalled += process.stalled;
  if (stalled >= kNotableStall) {
    diagnostics.push_back(
        {DiagnosticKind::stalled,
         fmt::format("the job waited {} in all for the collector", text::duration(stalled))});
  }
  // Only a process that has loaded torch puts arguments in a ring. Any other's were imported.
  for (const bool is_live : {true, false}) {
    const std::uint64_t partial = run.total([&](const ProcessStats& process) {
      return process.torch.has_value() == is_live ? process.partial_arguments : 0;
    });
    if (partial == 0) continue;
    diagnostics.push_back(
        {DiagnosticKind::arguments,
         fmt::format("cut or left out {}, {}", counted(partial, "argument list"),
                     is_live ? "for want of room in a ring"
                             : "past an import's limits of 4,097 inputs or elements "
                               "and 262,144 values")});
  }
}

void diagnose_stacks_and_memory(const RunStats& run, std::vector<Diagnostic>& diagnostics) {
  std::set<std::string> troubles;
  for (const ProcessStats& process : run.processes)
    troubles.insert(process.stack_troubles.begin(), process.stack_troubles.end());
  for (const std::string& trouble : troubles)
    diagnostics.push_back({DiagnosticKind::stacks, trouble});
  const bool has_ops = run.total(&ProcessStats::ops) > 0;
  const wire::TraceConfig sources = run.journal.started.value_or(capture::RunStarted{}).sources;
  if (sources.python_calls && has_ops && troubles.empty() &&
      run.total(&ProcessStats::call_records) == 0) {
    diagnostics.push_back(
        {DiagnosticKind::stacks,
         "saw no Python call (--python-calls): the job ran no Python, or its main "
         "thread was blocked all the while"});
  }
  if (const std::uint64_t calls = run.total(&ProcessStats::dropped_calls)) {
    diagnostics.push_back(
        {DiagnosticKind::dropped,
         fmt::format("dropped {} of Python calls and returns, because the collector fell behind",
                     counted(calls, "record"))});
  }
  if (const std::uint64_t changes = run.total(&ProcessStats::dropped_allocations)) {
    diagnostics.push_back({DiagnosticKind::memory,
                           fmt::format("dropped {} of allocations and frees, so totals may be off",
                                       counted(changes, "record"))});
  }
  if (sources.memory && has_ops && run.total(&ProcessStats::allocations) == 0) {
    diagnostics.push_back(
        {DiagnosticKind::memory,
         "saw no allocation (--memory): the job made none, or this build of torch "
         "does not show them"});
  }
}

void diagnose_gpu_status(const RunStats& run, std::vector<Diagnostic>& diagnostics) {
  std::set<std::string> troubles;
  if (run.journal.no_gpu && !run.journal.no_gpu->is_expected) {
    troubles.insert(fmt::format("{}{}", wire::kNoGpuTrace, run.journal.no_gpu->reason));
  }
  for (const ProcessStats& process : run.processes) {
    const auto& status = process.gpu.status;
    if (!status || status->trouble.empty()) continue;
    troubles.insert(fmt::format("{}{}",
                                status->coverage == wire::GpuStatus::kNone ? wire::kNoGpuTrace : "",
                                status->trouble));
  }
  for (const std::string& trouble : troubles)
    diagnostics.push_back({DiagnosticKind::no_gpu, trouble});
}

void diagnose_gpu_losses(const RunStats& run, std::vector<Diagnostic>& diagnostics) {
  const auto add = [&](DiagnosticKind kind, std::uint64_t count, std::string_view noun,
                       fmt::format_string<std::string> sentence) {
    if (count > 0) diagnostics.push_back({kind, fmt::format(sentence, counted(count, noun))});
  };
  add(DiagnosticKind::gpu_lost, run.gpu_total(&wire::GpuLoss::dropped), "GPU record",
      "dropped {}, for want of room in CUPTI or in a ring");
  add(DiagnosticKind::gpu_lost, run.gpu_total(&wire::GpuLoss::untimed), "GPU record",
      "left out {} without usable times, as of work that had not finished when tracing ended");
  add(DiagnosticKind::gpu_lost, run.gpu_total(&wire::GpuLoss::unreadable), "buffer",
      "could not read {} of GPU records to the end");
  add(DiagnosticKind::gpu_lost,
      run.total([](const ProcessStats& one) { return one.gpu.unanswered_launches(); }), "launch",
      "found no GPU records for the last {} or more, as when a process is killed or leaves by "
      "_exit, or a flight recorder is saved");
  add(DiagnosticKind::gpu_clock, run.gpu_total(&wire::GpuLoss::clock_steps), "time",
      "the wall clock, which CUPTI reads, was set {}; GPU times within about 0.1 s of that may be "
      "off");
  add(DiagnosticKind::cubin, run.cubins.missing(), "cubin",
      "the capture lacks {}: too large, or left out for want of room");
  if (const auto& unreadable = run.cubins.unreadable(); !unreadable.empty()) {
    diagnostics.push_back({DiagnosticKind::cubin,
                           fmt::format("cannot tell which kernels are in {} ({})",
                                       counted(unreadable.size(), "cubin"), unreadable.front())});
  }
}

void diagnose_replay(const RunStats& run, std::vector<Diagnostic>& diagnostics) {
  using wire::IndexInput;
  constexpr std::pair<IndexInput::Outcome, std::string_view> kOmissions[] = {
      {IndexInput::over_budget, ", past the budget (--index-budget); ranges are kept"},
      {IndexInput::lost, ", for want of room in memory, a ring or the capture"},
      {IndexInput::capturing, " (and any range), since a CUDA graph was being captured"},
      {IndexInput::unreachable, " (and any range), since the device could not be copied from"}};
  for (const auto& [outcome, why] : kOmissions) {
    const std::uint64_t count =
        run.total([&](const ProcessStats& one) { return one.replay.inputs[outcome]; });
    if (count == 0) continue;
    diagnostics.push_back(
        {DiagnosticKind::index_data,
         fmt::format("left out the values of {}{}", counted(count, "integer input"), why)});
  }
  if (const std::uint64_t count =
          run.total([](const ProcessStats& one) { return one.replay.missing_files; })) {
    diagnostics.push_back(
        {DiagnosticKind::generated,
         fmt::format("the capture lacks {} of torch.compile: deleted before optap "
                     "came, or left out for want of room",
                     counted(count, "source file"))});
  }
}

}  // namespace

std::vector<Diagnostic> find_diagnostics(const RunStats& run) {
  std::vector<Diagnostic> diagnostics;
  diagnose_storage(run, diagnostics);
  if (run.has_windows() && run.journal.windows.empty() && !(run.live && run.processes.empty())) {
    std::string message = "no window was opened, so nothing was recorded";
    if (!run.journal.ended && !run.live)
      message += "; the collector was killed, or is still running";
    diagnostics.push_back({DiagnosticKind::no_window, message});
  } else if (run.processes.empty() && diagnostics.empty()) {
    diagnostics.push_back(
        {DiagnosticKind::no_torch,
         "no process of the job loaded PyTorch or started CUDA, so there was nothing to trace. If "
         "one did, it lost LD_PRELOAD on the way (sudo, env -i, a container), has torch "
         "linked in statically, loaded it only after the command had ended, or "
         "said on standard error what went wrong"});
  }
  std::set<std::string> unknown_parts;
  for (const ProcessStats& process : run.processes) {
    const std::string part = process.torch ? process.torch->degraded : "";
    if (part.empty() || !unknown_parts.insert(part).second) continue;
    diagnostics.push_back(
        {DiagnosticKind::degraded, fmt::format("this torch has an unknown layout ({}), so only "
                                               "names and times were recorded",
                                               part)});
  }
  diagnose_gpu_status(run, diagnostics);
  diagnose_rings(run, diagnostics);
  diagnose_gpu_losses(run, diagnostics);
  diagnose_stacks_and_memory(run, diagnostics);
  diagnose_replay(run, diagnostics);
  if (const std::uint64_t unfinished = run.total(&ProcessStats::unfinished_ops)) {
    diagnostics.push_back({DiagnosticKind::unfinished,
                           fmt::format("found no end for {}; the exports say \"unfinished\"",
                                       counted(unfinished, "op"))});
  }
  const ProcessStats* const main = run.main_process();
  if (!run.step_marker.empty() && main != nullptr && main->steps.source == StepSource::none &&
      !run.has_windows() && !run.why_evicted() && run.counted_steps == 0) {
    diagnostics.push_back(
        {DiagnosticKind::no_marker, fmt::format("no op or range is named '{}' (--step-marker), so "
                                                "there are no steps",
                                                run.step_marker)});
  }
  return diagnostics;
}

}  // namespace optap::collector
