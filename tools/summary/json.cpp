#include "tools/summary/json.hpp"

#include <sys/wait.h>

#include "formats/base/json_writer.hpp"
#include "tools/summary/gpu_health_summary.hpp"
#include "tools/summary/history_summary.hpp"
#include "tools/summary/range_summary.hpp"
#include "tools/summary/serving_summary.hpp"

namespace optap::tools {
namespace {

using collector::ProcessStats;
using collector::RunStats;
using text::json_rows;
using text::JsonObject;
using text::only_if;
using trace::GpuKind;

JsonObject process_json(const RunStats& run, const ProcessStats& one, const EventCounts& all) {
  const ProcessCounts& counts =
      all.processes[static_cast<std::size_t>(&one - run.processes.data())];
  const wire::GpuStatus gpu = one.gpu.status.value_or(wire::GpuStatus{});
  const collector::DirectHookStats& hooks = one.direct_hooks;
  return JsonObject()
      .add("pid", one.process.pid)
      .add("parent_pid", one.process.parent_pid)
      .add("program", one.process.program)
      .add("main", &one == run.main_process())
      .add("threads", counts.threads)
      .add("ops", counts.ops)
      .add("steps", one.steps.list.size())
      .add("stalled_ns", one.stalled)
      .add("direct_hooks", JsonObject()
                               .add("share", hooks.share())
                               .add("obstacle", only_if(!hooks.obstacle.empty(), hooks.obstacle))
                               .add("disputed", hooks.disputed)
                               .line())
      .add("cupti", only_if(!gpu.library.empty(), gpu.library))
      .add("cupti_version", only_if(gpu.version != 0, gpu.version));
}

JsonObject gpu_json(const RunStats& run, const GpuReport& gpu, const ProcessCounts& counts) {
  return JsonObject()
      .add("traced", !run.why_no_gpu())
      .add("reason", run.why_no_gpu())
      .add("kernels", counts.of(GpuKind::kernel))
      .add("copies", counts.of(GpuKind::copy))
      .add("memsets", counts.of(GpuKind::memset))
      .add("waits", counts.of(GpuKind::sync) + counts.of(GpuKind::event_wait))
      .add("calls", gpu.calls)
      .add("cubins", run.cubins.stored())
      .add("dropped_records", run.gpu_total(&wire::GpuLoss::dropped))
      .add("untimed_records", run.gpu_total(&wire::GpuLoss::untimed))
      .add("unreadable_buffers", run.gpu_total(&wire::GpuLoss::unreadable))
      .add("launches_checked", gpu.launches_checked)
      .add("launches_misplaced", gpu.launches_misplaced)
      .add("devices", json_rows(gpu.devices,
                                [](const DeviceUse& use) {
                                  return JsonObject()
                                      .add("pid", use.pid)
                                      .add("id", use.id)
                                      .add("name", use.name)
                                      .add("busy_ns", use.busy)
                                      .add("idle_ns", use.idle)
                                      .add("compute_ns", use.parts.of(GpuPart::compute))
                                      .add("communication_ns", use.parts.of(GpuPart::communication))
                                      .add("memory_ns", use.parts.of(GpuPart::memory))
                                      .add("hidden_communication_ns", use.hidden_communication)
                                      .add("other_processes_ns",
                                           use.parts.of(GpuPart::other_processes))
                                      .add("health", gpu_health_json(use.health));
                                }))
      .add("top_kernels", json_rows(gpu.top_kernels, trace::kernel_json));
}

JsonObject replay_json(const RunStats& run) {
  using wire::IndexInput;
  const auto inputs = [&](auto... outcomes) {
    return run.total([&](const ProcessStats& one) { return (one.replay.inputs[outcomes] + ...); });
  };
  return JsonObject()
      .add("generated_sources", run.total([](const ProcessStats& one) {
        return one.replay.files.size() - one.replay.missing_files;
      }))
      .add("kernel_nodes",
           run.total([](const ProcessStats& one) { return one.replay.kernel_nodes; }))
      .add("index_inputs", inputs(IndexInput::stored))
      .add("omitted_index_inputs", inputs(IndexInput::over_budget, IndexInput::lost,
                                          IndexInput::capturing, IndexInput::unreachable));
}

JsonObject with_cost(JsonObject object, const Cost& cost, const std::string& prefix = "") {
  return object.add(prefix + "forward_ns", cost.forward)
      .add(prefix + "backward_ns", cost.backward)
      .add(prefix + "gpu_ns", cost.gpu);
}

JsonObject group_json(const ModuleGroup& row) {
  const JsonObject object = JsonObject()
                                .add("name", row.name)
                                .add("class", row.class_name)
                                .add("model", only_if(!row.model.empty(), row.model))
                                .add("modules", row.modules);
  return with_cost(with_cost(object, row.total), row.own, "self_")
      .add("prefill_ns", row.total.prefill.host)
      .add("prefill_gpu_ns", row.total.prefill.gpu)
      .add("decode_ns", row.total.decode.host)
      .add("decode_gpu_ns", row.total.decode.gpu);
}

JsonObject module_json(const ModuleCost& row) {
  const trace::Module& module = row.module;
  const bool is_placed = !module.model.empty();
  return with_cost(with_cost(JsonObject()
                                 .add("name", module.label())
                                 .add("class", module.class_name)
                                 .add("model", only_if(is_placed, module.model))
                                 .add("path", only_if(is_placed, module.path)),
                             row.total),
                   row.own, "self_");
}

JsonObject share_json(const LineShare& share) {
  return line_json(share.line).add("total_ns", share.time).add("bytes_per_step", share.bytes);
}

text::Json breakdown_json(const Breakdown& breakdown) {
  return JsonObject()
      .add("device", breakdown.device)
      .add("host", parts_json(kHostParts, breakdown.mean.host))
      .add("gpu", only_if(breakdown.device.has_value(), parts_json(kGpuParts, breakdown.mean.gpu)))
      .add("other",
           only_if(!breakdown.other.empty(), parts_json(kCauseParts, breakdown.mean_other)))
      .add("evaluation_ns", breakdown.mean_evaluation)
      .line();
}

void add_steps(JsonObject& all, const Summary& summary, const text::Json& steps) {
  constexpr std::string_view kSources[] = {"none", "job", "optimizer", "marker", "model"};
  const Analysis& analysis = summary.analysis;
  const StepTimes& times = analysis.steps;
  const std::optional<StepHistory>& history = summary.history;
  all.add("step_source", kSources[static_cast<int>(history ? history->source : times.source)]);
  all.add("step_advice", history ? std::vector<std::string>() : times.advice);
  all.add("median_step_ns",
          history ? history->median : only_if(!times.steps.empty(), times.median));
  all.add("typical_step", analysis.typical_step);
  all.add("breakdown", only_if(!times.steps.empty(), breakdown_json(analysis.breakdown)));
  all.add("between_steps_ns", analysis.between_steps);
  all.add("step_kinds", kinds_json(analysis.kinds));
  all.add("serving", serving_json(analysis.kinds));
  all.add("history", history ? std::optional(history_json(summary)) : std::nullopt);
  all.add("steps", steps);
}

std::optional<text::Json> selection_json(const std::optional<StepRange>& range) {
  if (!range) return std::nullopt;
  return JsonObject()
      .add("first", range->first)
      .add("last", only_if(!range->is_open_ended(), range->end - 1))
      .line();
}

JsonObject with_flops(JsonObject object, const FlopTotal& work) {
  return object.add("flops", only_if(work.flops > 0, work.flops))
      .add("flops_per_second", work.rate())
      .add("bytes", only_if(work.bytes > 0, work.bytes))
      .add("flops_per_byte", work.intensity());
}

void add_ops(JsonObject& all, const Analysis& analysis) {
  all.add("top_ops", json_rows(analysis.ops.top, [](const OpTotal& op) {
            return with_flops(JsonObject()
                                  .add("name", op.name)
                                  .add("calls", op.calls)
                                  .add("self_ns", op.self)
                                  .add("gpu_ns", op.gpu),
                              op);
          }));
  all.add("top_shapes", json_rows(analysis.shapes, [](const ShapeTotal& row) {
            return with_flops(JsonObject()
                                  .add("name", row.name)
                                  .add("inputs", row.inputs)
                                  .add("calls", row.calls)
                                  .add("host_ns", row.host)
                                  .add("gpu_ns", row.gpu),
                              row)
                .add("peak_flops_per_second", only_if(row.peak_flop_rate > 0, row.peak_flop_rate))
                .add("roof_flops_per_second", row.roof())
                .add("bound",
                     only_if(row.roof().has_value(),
                             std::string_view(row.is_bound_by_memory() ? "memory" : "compute")));
          }));
}

void add_source_totals(JsonObject& all, const Analysis& analysis) {
  all.add("top_modules", json_rows(analysis.by_source.modules, module_json));
  all.add("top_module_classes", json_rows(analysis.by_source.classes, group_json));
  all.add("top_layers", json_rows(analysis.by_source.layers, group_json));
  const auto cost_json = [](const LineCost& row) {
    return with_cost(line_json(row.line), row.cost);
  };
  all.add("top_lines", json_rows(analysis.by_source.lines, cost_json));
  all.add("top_library_lines", json_rows(analysis.by_source.library_lines, cost_json));
  all.add("top_functions", json_rows(analysis.by_source.functions, [](const FunctionTime& row) {
            return line_json(row.function).add("calls", row.calls).add("self_ns", row.self);
          }));
  all.add("top_python", json_rows(analysis.python_functions, [](const PythonFunction& row) {
            constexpr std::string_view kWhere[] = {"step", "thread", "worker"};
            return line_json(row.function)
                .add("where", kWhere[static_cast<std::size_t>(row.where)])
                .add("thread", row.thread)
                .add("running_ns", row.running)
                .add("asleep_ns", row.asleep);
          }));
  all.add("memory", json_rows(analysis.memory, [](const MemoryPeak& peak) {
            return JsonObject()
                .add("pid", peak.pid)
                .add("device", peak.device)
                .add("peak_bytes", peak.bytes)
                .add("earlier_bytes", peak.earlier_bytes)
                .add("is_partial", peak.is_partial)
                .add("lines", json_rows(peak.holders, [](const MemoryHolder& row) {
                       return line_json(row.line).add("bytes", row.bytes);
                     }));
          }));
}

}  // namespace

JsonObject finding_json(const Finding& finding) {
  const SourceLocation location = finding.line.value_or(SourceLocation{});
  const SourceLocation cause = finding.cause_line.value_or(SourceLocation{});
  return JsonObject()
      .add("kind", finding.kind)
      .add("title", finding.title)
      .add("message", finding.message)
      .add("advice", finding.advice)
      .add("total_ns", finding.cost.total)
      .add("per_step_ns", finding.per_step)
      .add("share", finding.share)
      .add("source", source_json(only_if(finding.line.has_value(), location.own)))
      .add("library_source", source_json(location.library))
      .add("cause_source", source_json(only_if(finding.cause_line.has_value(), cause.own)))
      .add("cause_library_source", source_json(cause.library))
      .add("lines", json_rows(finding.lines, share_json))
      .add("steps", finding.steps)
      .add("worst_step", finding.worst_step)
      .add("first_step", finding.first_step)
      .add("cause", only_if(!finding.cause.empty(), finding.cause))
      .add("bytes_per_step", finding.bytes_per_step)
      .add("rank", finding.rank);
}

text::Json parts_json(std::span<const std::string_view> names, std::span<const trace::Time> times) {
  JsonObject object;
  for (std::size_t part = 0; part < names.size(); ++part)
    object.add(std::string(names[part]) + "_ns", times[part]);
  return object.line();
}

JsonObject line_json(const SourceLine& line) {
  JsonObject object;
  object.add("file", line.file).add("line", line.line).add("function", line.function);
  if (!line.code.empty()) object.add("code", line.code);
  return object;
}

std::optional<text::Json> source_json(const std::optional<SourceLine>& line) {
  return line ? std::optional(line_json(*line).line()) : std::nullopt;
}

text::Json summary_json(const Summary& summary, const text::Json& steps) {
  const RunStats& run = summary.stats;
  const Analysis& analysis = summary.analysis;
  const JobSummary& job = summary.job;
  const capture::Journal& journal = run.journal;
  const capture::RunStarted started = journal.started.value_or(capture::RunStarted{});
  const capture::RunEnded ended = journal.ended.value_or(capture::RunEnded{});
  const ProcessCounts counts = summary.counts.total();
  const int status = ended.wait_status.value_or(0);

  JsonObject all;
  all.add("failure",
          summary.failure ? std::optional(failure_json(*summary.failure)) : std::nullopt);
  all.add("findings", json_rows(analysis.findings, finding_json));
  all.add("incidents", incidents_json(summary));
  all.add("run", run.id);
  all.add("host", started.host);
  all.add("command", started.command);
  all.add("exit_status", only_if(ended.wait_status && WIFEXITED(status), WEXITSTATUS(status)));
  all.add("exit_signal", only_if(ended.wait_status && WIFSIGNALED(status), WTERMSIG(status)));
  all.add("windows", run.windows);
  all.add("capture_bytes", run.bytes);
  all.add("selected_steps", selection_json(summary.steps));
  all.add("ops", counts.ops);
  all.add("unfinished_ops", counts.unfinished_ops);
  all.add("dropped_ops", run.total(&ProcessStats::dropped_ops));
  all.add("unstored_ops", only_if(journal.ended.has_value(), ended.unstored_ops));
  all.add("problems", problems_json(job.diagnostics));
  all.add("processes", json_rows(run.processes, [&](const ProcessStats& one) {
            return process_json(run, one, summary.counts);
          }));
  add_steps(all, summary, steps);
  all.add("ranges", ranges_json(analysis.ranges));
  add_ops(all, analysis);
  add_source_totals(all, analysis);
  all.add("replay", replay_json(run).line());
  all.add("gpu", gpu_json(run, analysis.gpu, counts)
                     .add("peaks", peaks_json(analysis.peaks))
                     .add("mfu", analysis.kinds.all.flop_utilization)
                     .block());
  if (job.job.is_distributed()) {
    all.add("rank", run.rank->rank);
    all.add("job", json_of_job(job).block());
  }
  return all.block();
}

// No other JSON has a zero byte, so one holds the place of the steps.
void write_summary_json(const Summary& summary,
                        const std::function<void(std::string_view)>& write) {
  const std::string text = summary_json(summary, {std::string(1, '\0')}).text();
  const std::size_t place = text.find('\0');
  write(std::string_view(text).substr(0, place));
  bool is_first = true;
  for_each_step_json(summary, SIZE_MAX, [&](std::string_view step) {
    write(std::exchange(is_first, false) ? "[\n    " : ",\n    ");
    write(step);
  });
  write(is_first ? "[]" : "\n  ]");
  write(std::string_view(text).substr(place + 1));
  write("\n");
}

}  // namespace optap::tools
