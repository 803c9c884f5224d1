#include "tools/tables/summary_rows.hpp"

#include <sys/wait.h>

#include <algorithm>

#include "formats/base/escape.hpp"
#include "tools/summary/history_summary.hpp"

namespace optap::tools {
namespace {

void add_warning_cells(tables::Runs& table, const Job& job, const Summary& summary) {
  std::optional<collector::Severity> worst;
  std::string lines;
  for (const auto* const diagnostics : {&job.diagnostics, &summary.job.diagnostics}) {
    for (const collector::Diagnostic& one : *diagnostics) {
      worst = std::min(worst.value_or(one.info().severity), one.info().severity);
      lines += fmt::format("{}{}: {}", lines.empty() ? "" : "\n", one.info().name, one.message);
    }
  }
  table.severity.add(worst ? name_of(*worst) : "");
  table.warnings.add(lines);
}

void add_run_row(tables::Runs& table, const Job& job, const Summary& summary,
                 trace::Time unix_offset) {
  static const collector::ProcessStats kNoProcess;
  const collector::RunStats& stats = summary.stats;
  const collector::ProcessStats& main =
      stats.main_process() != nullptr ? *stats.main_process() : kNoProcess;
  const RankRow& row = summary.job.rows[0];
  const capture::RunStarted started = stats.journal.started.value_or(capture::RunStarted{});
  const std::optional<int> status = stats.journal.ended.value_or(capture::RunEnded{}).wait_status;
  const std::vector<trace::GpuDevice> devices = main.gpu.device_list();
  table.host.add(row.host);
  table.launch.add(job.launch);
  table.world_size.add(std::max(job.world_size, 1U));
  table.pid.add_if(row.pid != 0, row.pid);
  table.command.add(text::shell_command(started.command));
  table.ts_ns.add_if(stats.journal.started.has_value(), started.origin.monotonic + unix_offset);
  table.exit_status.add_if(status && WIFEXITED(*status), WEXITSTATUS(status.value_or(0)));
  table.exit_signal.add_if(status && WIFSIGNALED(*status), WTERMSIG(status.value_or(0)));
  table.torch_version.add(main.torch_release);
  table.python_version.add(main.python);
  table.gpu.add(devices.empty() ? "" : devices[0].name);
  table.steps.add(row.steps);
  table.median_step_ns.add(row.median_step);
  table.ops.add(row.ops);
  table.dropped_ops.add(stats.total(&collector::ProcessStats::dropped_ops));
  table.capture_bytes.add(summary.job.job.ranks[0].files.bytes);
  add_warning_cells(table, job, summary);
  table.end_row();
}

void add_step_row(tables::Steps& table, const StepRow& step, trace::Time unix_offset) {
  table.step.add(step.number);
  table.count.add(step.count);
  table.ts_ns.add_if(step.begin.has_value(), step.begin.value_or(trace::Time{}) + unix_offset);
  table.dur_ns.add(step.length);
  table.has_ops.add(step.has_ops);
  table.host.add(&step.host);
  table.causes.add(step.causes ? &*step.causes : nullptr, tables::Steps::kFirstCause);
  table.gpu.add(step.gpu);
  table.kind.add(name_of(step.form.kind));
  table.tokens.add_if(step.form.tokens > 0, step.form.tokens);
  table.batch.add_if(step.form.batch > 0, step.form.batch);
  table.end_row();
}

void add_finding_row(tables::Findings& table, const Finding& finding, std::size_t number) {
  const SourceLine line = finding.cause_line.value_or(finding.line.value_or(SourceLocation{})).own;
  table.number.add(number);
  table.kind.add(finding.kind);
  table.title.add(finding.title);
  table.message.add(finding.message);
  table.advice.add(finding.advice);
  table.total_ns.add(finding.cost.total);
  table.per_step_ns.add(finding.per_step);
  table.share.add(finding.share);
  table.file.add(line.file);
  table.line.add_if(line.line != 0, line.line);
  table.function.add(line.function);
  table.worst_step.add(finding.worst_step);
  table.end_row();
}

void add_range_row(tables::Ranges& table, const RangeRow& row) {
  table.name.add(row.name);
  table.count.add(row.count);
  table.total_ns.add(row.total);
  table.p50_ns.add(row.lengths.p50);
  table.p90_ns.add(row.lengths.p90);
  table.p99_ns.add(row.lengths.p99);
  table.max_ns.add(row.lengths.max);
  table.slowest_name.add(row.slowest[0].name);
  table.slowest_arguments.add(row.slowest[0].arguments);
  table.slowest_cause.add(row.slowest[0].cause);
  table.end_row();
}

}  // namespace

void add_summary_rows(Tables& tables, const Job& job, const Summary& summary,
                      trace::Time unix_offset) {
  add_run_row(tables.runs, job, summary, unix_offset);
  for_each_step(summary, SIZE_MAX,
                [&](const StepRow& step) { add_step_row(tables.steps, step, unix_offset); });
  std::size_t number = 0;
  for (const Finding& finding : summary.analysis.findings)
    add_finding_row(tables.findings, finding, ++number);
  for (const RangeRow& row : summary.analysis.ranges) add_range_row(tables.ranges, row);
}

}  // namespace optap::tools
