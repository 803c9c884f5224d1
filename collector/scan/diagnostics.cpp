#include "collector/scan/diagnostics.hpp"

#include <fmt/format.h>

#include <set>

#include "formats/base/units.hpp"
#include "formats/trace/missing_fields.hpp"

namespace optap::collector {
namespace {

using text::counted;

/// A shorter wait for the collector is lost in the noise of any job.
constexpr std::chrono::milliseconds kNotableStall{10};

std::string what_is_held(const RunStats& run) {
  const StepSpans spans = run.steps_with_ops();
  const ProcessStats* const main = run.live ? nullptr : run.main_process();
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

/// Looks through the totals of one run, and words a diagnostic for each thing that it lacks.
class Diagnoser {
 public:
  explicit Diagnoser(const RunStats& run) : run_(run) {}

  std::vector<Diagnostic> diagnose() && {
    check_storage();
    check_processes();
    check_gpu_errors();
    check_gpu_status();
    check_rings();
    check_gpu_losses();
    check_stacks_and_memory();
    check_sampling();
    check_replay();
    add_count(unfinished, run_.total(&ProcessStats::unfinished_ops), "op",
              "found no end for {}; the exports say \"unfinished\"");
    const ProcessStats* const main = run_.main_process();
    if (!run_.step_marker.empty() && main != nullptr && main->steps.source == StepSource::none &&
        !run_.has_windows() && !run_.why_evicted() && run_.counted_steps == 0 &&
        !main->steps.has_interleaved_markers && (main->ops > 0 || run_.is_closed())) {
      add(no_marker, fmt::format("no op, range, module or function is named '{}' (--step-marker), "
                                 "so there are no steps",
                                 run_.step_marker));
    }
    return std::move(found_);
  }

 private:
  using enum DiagnosticKind;

  void add(DiagnosticKind kind, std::string message) {
    found_.push_back({kind, std::move(message)});
  }

  /// Puts "3 ops" into the sentence, and adds nothing for a count of zero.
  void add_count(DiagnosticKind kind, std::uint64_t count, std::string_view noun,
                 std::string_view sentence) {
    if (count > 0) add(kind, fmt::format(fmt::runtime(sentence), counted(count, noun)));
  }

  void check_storage() {
    const capture::Journal& journal = run_.journal;
    for (const std::string& damage : run_.damage) add(damaged, damage);
    add_count(skipped, run_.skipped_records, "record",
              "skipped all or part of {} that only a newer optap can read");
    if (journal.started && !run_.is_closed() && !run_.live) {
      add(incomplete,
          "the collector did not finish: it was killed, or is still running. Ops after its last "
          "flush are missing, and were not counted");
    }
    if (const std::optional<std::string> reason = run_.why_evicted())
      add(evicted, fmt::format("{}{}; {}", trace::kEvictionWarning, *reason, what_is_held(run_)));
    if (journal.stopped) {
      const std::string lost = journal.ended && journal.evictions.empty()
                                   ? counted(journal.ended->unstored_ops, "later op")
                                   : "later ops";
      add(stopped, fmt::format("{}, so {} could not be stored", *journal.stopped, lost));
    }
    add_count(history, journal.lost_history_steps, "step",
              "the history lacks {}, for which there was no room");
    add_count(early_calls, journal.withdrawn_calls, "call",
              "steps count again from the optimizer on, so the history lacks {} before it; their "
              "incidents keep the old numbers");
    for (const std::string& message : journal.untraced_entries) add(untraced, message);
  }

  void check_processes() {
    if (run_.has_windows() && run_.journal.windows.empty() &&
        !(run_.live && run_.processes.empty())) {
      if (run_.journal.is_watched) return;
      add(no_window, "no window was opened, so no op was recorded");
      if (!run_.journal.ended && !run_.live)
        found_.back().message += "; the collector was killed, or is still running";
    } else if (run_.processes.empty() && found_.empty()) {
      add(no_torch,
          "no process of the job loaded PyTorch or started CUDA, so there was nothing to trace. If "
          "one did, it lost LD_PRELOAD on the way (sudo, env -i, a container), has torch linked in "
          "statically, loaded it only after the command had ended, or said on standard error what "
          "went wrong");
    }
    std::set<std::string> unknown_parts;
    for (const ProcessStats& process : run_.processes) {
      const std::string part = process.torch ? process.torch->degraded : "";
      if (part.empty() || !unknown_parts.insert(part).second) continue;
      add(degraded,
          fmt::format(
              "this torch has an unknown layout ({}), so only names and times were recorded",
              part));
    }
  }

  void check_rings() {
    if (const std::uint64_t gaps = run_.total(&ProcessStats::gaps)) {
      add(dropped,
          fmt::format("dropped {} in {}, because the collector fell behind",
                      counted(run_.total(&ProcessStats::dropped_ops), "op"), counted(gaps, "gap")));
      if (const std::uint64_t ends = run_.total(&ProcessStats::dropped_ends))
        found_.back().message += fmt::format("; also the ends of {}", counted(ends, "op"));
    }
    std::chrono::nanoseconds waited{};
    for (const ProcessStats& process : run_.processes) waited += process.stalled;
    if (waited >= kNotableStall)
      add(stalled,
          fmt::format("the job waited {} in all for the collector", text::duration(waited)));
    // Only a process that has loaded torch puts arguments in a ring. Any other's were imported.
    const std::uint64_t in_rings =
        run_.total([](const ProcessStats& one) { return one.torch ? one.partial_arguments : 0; });
    add_count(arguments, in_rings, "argument list",
              "cut or left out {}, because a ring had no room");
    add_count(arguments, run_.total(&ProcessStats::partial_arguments) - in_rings, "argument list",
              "cut or left out {}, past an import's limits of 4,097 inputs or elements and 262,144 "
              "values");
  }

  void check_stacks_and_memory() {
    std::set<std::string> errors;
    for (const ProcessStats& process : run_.processes)
      errors.insert(process.stack_diagnostics.begin(), process.stack_diagnostics.end());
    for (const std::string& error : errors) add(stacks, error);
    const bool has_ops = run_.total(&ProcessStats::ops) > 0;
    const wire::TraceConfig sources = run_.journal.started.value_or(capture::RunStarted{}).sources;
    if (sources.has("python_calls") && has_ops && errors.empty() &&
        run_.total(&ProcessStats::call_records) == 0) {
      add(stacks,
          "saw no Python call (--python-calls): the job ran no Python, or its main thread was "
          "blocked the whole time");
    }
    add_count(dropped, run_.total(&ProcessStats::dropped_calls), "record",
              "dropped {} of Python calls and returns, because the collector fell behind");
    add_count(
        dropped, run_.total(&ProcessStats::dropped_track_events), "record",
        "dropped {} of counters, slices or their arguments, because the collector fell behind");
    add_count(memory, run_.total(&ProcessStats::dropped_allocations), "record",
              "dropped {} of allocations and frees, so totals may be off");
    if (sources.has("memory") && has_ops && run_.total(&ProcessStats::allocations) == 0) {
      add(memory,
          "saw no allocation (--memory): the job made none, or this build of torch does not show "
          "them");
    }
  }

  void check_sampling() {
    std::set<std::string> errors;
    for (const ProcessStats& process : run_.processes)
      errors.insert(process.sampling.diagnostics.begin(), process.sampling.diagnostics.end());
    for (const std::string& error : errors) add(sampling, error);
  }

  // Each process on a GPU stores its errors, under its own number for that GPU. The journal also
  // has those that came outside a window or were evicted, but does not count them.
  void check_gpu_errors() {
    std::map<std::pair<std::string, std::uint64_t>, trace::GpuXid> errors;
    std::set<std::string> used;
    for (const capture::XidSeen& xid : run_.journal.xids) {
      errors[{xid.uuid, xid.code}] = {xid.device, xid.code, 1};
      if (xid.is_used) used.insert(xid.uuid);
    }
    for (const ProcessStats& process : run_.processes) {
      const auto uuid_of = [&uuids = process.gpu.health.uuids()](std::uint64_t device) {
        return uuids.contains(device) ? uuids.at(device) : "unknown";
      };
      for (const auto& [context, device] : process.gpu.device_of_context)
        used.insert(uuid_of(device));
      for (const auto& [device, counts] : process.gpu.health.xids()) {
        for (const auto& [code, count] : counts) {
          trace::GpuXid& error = errors[{uuid_of(device), code}];
          if (count > error.count) error = {device, code, count};
        }
      }
    }
    for (const auto& [key, error] : errors) {
      const std::string_view meaning = trace::xid_meaning(error.code);
      add(gpu_xid, fmt::format("GPU {} reported XID {}{}{}{} (UUID {})", error.device, error.code,
                               error.count > 1 ? ", " + counted(error.count, "time") : "",
                               meaning.empty() ? "" : ": ", meaning, key.first));
      if (!used.contains(key.first))
        found_.back().message += "; the job can see this GPU, but is not known to use it";
    }
  }

  void check_gpu_status() {
    std::set<std::string> errors;
    if (run_.journal.no_gpu && !run_.journal.no_gpu->is_expected)
      errors.insert(fmt::format("{}{}", wire::kNoGpuTrace, run_.journal.no_gpu->reason));
    for (const ProcessStats& process : run_.processes) {
      const auto& status = process.gpu.status;
      if (!status || status->error.empty()) continue;
      const bool is_off = status->coverage == wire::GpuStatus::kNone;
      errors.insert(fmt::format("{}{}", is_off ? wire::kNoGpuTrace : "", status->error));
    }
    for (const std::string& error : errors) add(no_gpu, error);
  }

  void check_gpu_losses() {
    add_count(gpu_lost, run_.gpu_total(&wire::GpuLoss::dropped), "GPU record",
              "dropped {}, because CUPTI or a ring had no room");
    add_count(
        gpu_lost, run_.gpu_total(&wire::GpuLoss::untimed), "GPU record",
        "left out {} without usable times, such as work that was still running when tracing ended");
    add_count(gpu_lost, run_.gpu_total(&wire::GpuLoss::unreadable), "buffer",
              "could not read {} of GPU records to the end");
    const auto unanswered = [](const ProcessStats& one) { return one.gpu.unanswered_launches(); };
    add_count(gpu_lost, run_.total(unanswered), "launch",
              "found no GPU records for the last {} or more, as when a process is killed or leaves "
              "by _exit, or a flight recorder is saved");
    add_count(gpu_clock, run_.gpu_total(&wire::GpuLoss::clock_steps), "time",
              "the wall clock, which CUPTI reads, was set {}; GPU times within about 0.1 s of that "
              "may be off");
    add_count(cubin, run_.cubins.missing(), "cubin",
              "the capture lacks {}: too large, or there was no room");
    if (const auto& unreadable = run_.cubins.unreadable(); !unreadable.empty()) {
      add(cubin, fmt::format("cannot tell which kernels are in {} ({})",
                             counted(unreadable.size(), "cubin"), unreadable.front()));
    }
  }

  void check_replay() {
    using wire::IndexInput;
    constexpr std::pair<IndexInput::Outcome, std::string_view> kOmissions[] = {
        {IndexInput::over_budget, ", past the budget (--index-budget); ranges are kept"},
        {IndexInput::lost, ", because memory, a ring or the capture had no room"},
        {IndexInput::capturing, " (and any range), since a CUDA graph was being captured"},
        {IndexInput::unreachable, " (and any range), since the device could not be copied from"}};
    for (const auto& omission : kOmissions) {
      const auto count = [&](const ProcessStats& one) { return one.replay.inputs[omission.first]; };
      add_count(index_data, run_.total(count), "integer input",
                std::string("left out the values of {}").append(omission.second));
    }
    const auto missing = [](const ProcessStats& one) { return one.replay.missing_files; };
    add_count(generated, run_.total(missing), "source file",
              "the capture lacks {} of torch.compile: deleted before tracing began, or there was "
              "no room");
  }

  const RunStats& run_;
  std::vector<Diagnostic> found_;
};

}  // namespace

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

std::vector<Diagnostic> find_diagnostics(const RunStats& run) {
  return Diagnoser(run).diagnose();
}

}  // namespace optap::collector
