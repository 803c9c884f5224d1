#include "tools/tables/parquet_export.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <memory>
#include <mutex>
#include <stdexcept>

#include "tools/tables/event_rows.hpp"
#include "tools/tables/parquet_process.hpp"
#include "tools/tables/summary_rows.hpp"

namespace optap::tools {
namespace {

/// Each has a Python, so this bounds the memory on any machine.
constexpr std::size_t kMostWriters = 2;

std::vector<collector::Diagnostic> write_rank(const Job& job, const JobRank& rank,
                                              const ParquetOptions& options,
                                              ParquetProcess& writer) {
  Tables tables{.output = {[&](std::string_view bytes) { writer.write(bytes); }}};
  for (arrow::Table* const table : tables.all()) {
    table->is_wanted = options.tables.empty() || table == &tables.runs ||
                       std::ranges::count(options.tables, table->table_name()) > 0;
  }
  const auto unix_offset = [&](const collector::RunStats& stats) {
    return describe_run(stats).unix_offset + rank.clock.shift;
  };
  std::optional<EventRows> rows;
  const RankListener listener{
      .sink = [&](const collector::RunStats& stats) -> trace::EventSink& {
        return rows.emplace(tables, step_times(stats, options.steps.value_or(StepRange{})),
                            rank.rank, unix_offset(stats));
      },
      .on_op = [&](const trace::Op& op, const OpClass& op_class,
                   const OpWork& work) { rows->add_op(op, op_class, work); },
      .scan_progress = options.scan_progress,
      .progress = options.progress};
  const Summary summary = read_rank_alone(
      job, rank, {.step_marker = options.step_marker, .steps = options.steps}, listener);
  const std::vector<collector::Diagnostic>& diagnostics = summary.job.diagnostics;
  if (summary.stats.processes.empty() && !summary.history && job.ranks.size() == 1) {
    throw std::runtime_error("nothing to export" +
                             (diagnostics.empty() ? "" : ": " + diagnostics.front().message));
  }
  add_summary_rows(tables, job, summary, unix_offset(summary.stats));
  tables.flush();
  writer.commit(partition_of(job, rank, options.steps));
  return diagnostics;
}

}  // namespace

std::string run_name_of(const Job& job, const std::optional<StepRange>& steps) {
  // The folder of a run may have been given any name.
  std::string name = job.id;
  std::ranges::replace_if(
      name, [](unsigned char one) { return std::isalnum(one) == 0 && one != '-'; }, '_');
  if (job.attempt > 0) name += fmt::format(".attempt-{}", job.attempt);
  if (job.window) name += '.' + capture::window_folder_name(*job.window);
  if (steps) {
    name += fmt::format(".steps-{}-{}", steps->first,
                        steps->is_open_ended() ? "end" : std::to_string(steps->end));
  }
  return name;
}

std::string partition_of(const Job& job, const JobRank& rank,
                         const std::optional<StepRange>& steps) {
  return fmt::format("run={}/rank={}", run_name_of(job, steps), rank.rank);
}

std::vector<std::vector<collector::Diagnostic>> export_parquet(const Job& job,
                                                               const ParquetOptions& options) {
  std::vector<std::vector<collector::Diagnostic>> diagnostics(job.ranks.size());
  std::mutex mutex;
  std::vector<std::unique_ptr<ParquetProcess>> idle;
  const auto take_writer = [&] {
    const std::scoped_lock lock(mutex);
    if (idle.empty()) return std::make_unique<ParquetProcess>(options.folder);
    std::unique_ptr<ParquetProcess> writer = std::move(idle.back());
    idle.pop_back();
    return writer;
  };
  const auto write = [&](std::size_t index) {
    std::unique_ptr<ParquetProcess> writer = take_writer();
    diagnostics[index] = write_rank(job, job.ranks[index], options, *writer);
    const std::scoped_lock lock(mutex);
    idle.push_back(std::move(writer));
  };
  for_each_rank(job, write, kMostWriters);
  return diagnostics;
}

}  // namespace optap::tools
