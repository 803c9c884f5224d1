#include "tools/export/exporter.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <set>
#include <stdexcept>

#include "collector/scan/diagnostics.hpp"
#include "formats/base/file.hpp"
#include "formats/export/chakra/writer.hpp"
#include "formats/export/et/writer.hpp"
#include "formats/export/folded/writer.hpp"
#include "formats/export/perfetto/rank_files.hpp"
#include "formats/export/perfetto/writer.hpp"
#include "formats/export/timeline/timeline_builder.hpp"

namespace optap::tools {
namespace {

namespace fs = std::filesystem;

using WriterPtr = std::unique_ptr<trace::EventSink>;

/// These are written as the capture is read, and so have no progress of their own.
template <auto Make>
WriterPtr as_json(const trace::Run& run, const ExportTarget& target,
                  const chakra::ProgressCallback& /*pulse*/) {
  return Make(run, target.folder, target.gzip);
}

template <auto Make>
WriterPtr streamed(const trace::Run& run, const ExportTarget& target,
                   const chakra::ProgressCallback& /*pulse*/) {
  return Make(run, target.folder);
}

template <auto Make>
WriterPtr sorted(const trace::Run& run, const ExportTarget& target,
                 const chakra::ProgressCallback& pulse) {
  return Make(run, target.folder, pulse);
}

struct Format {
  std::string_view name;
  WriterPtr (*make_writer)(const trace::Run&, const ExportTarget&, const chakra::ProgressCallback&);
  std::vector<fs::path> (*existing_files)(const fs::path&, std::uint32_t rank);
  Detail detail;
  bool is_json = false;
};

/// The one format that has a file for all ranks.
constexpr std::string_view kPerfetto = "perfetto";

constexpr Format kFormats[] = {
    {"et",
     as_json<et::make_writer>,
     et::existing_files,
     {.tensor_ids = true, .resources = true},
     true},
    {"kineto",
     as_json<kineto::make_writer>,
     kineto::existing_files,
     {.inferred_spans = true},
     true},
    {"chakra", sorted<chakra::make_writer>, chakra::existing_files, {.tensor_ids = true}},
    {kPerfetto, sorted<perfetto::make_writer>, perfetto::existing_files, {.inferred_spans = true}},
    {"folded", streamed<folded::make_writer>, folded::existing_files, {}},
};

const Format& format_of(const ExportTarget& target) {
  const auto* const found = std::ranges::find(kFormats, target.format, &Format::name);
  if (found == std::end(kFormats))
    throw std::invalid_argument("no format is named " + target.format);
  return *found;
}

/// Every format names a rank's files by its number, and has no digit before that.
std::set<std::uint32_t> ranks_named_in(const fs::path& folder) {
  std::set<std::uint32_t> ranks{0};
  std::error_code absent;
  for (const fs::path& file : fs::directory_iterator(folder, absent)) {
    const std::string name = file.filename().string();
    std::uint32_t rank = 0;
    std::from_chars(name.data() + std::min(name.find_first_of("0123456789"), name.size()),
                    name.data() + name.size(), rank);
    ranks.insert(rank);
  }
  return ranks;
}

void write_targets(const capture::RunFiles& files, const collector::RunStats& stats,
                   const trace::Run& run, const std::vector<ExportTarget>& targets,
                   ProcessOptions options) {
  if (stats.processes.empty()) {
    throw std::runtime_error("nothing to export: " +
                             collector::find_diagnostics(stats).front().message);
  }
  const chakra::ProgressCallback pulse = [&] {
    if (options.progress) options.progress(0);
  };
  std::vector<WriterPtr> writers;
  std::vector<trace::EventSink*> sinks;
  for (const ExportTarget& target : targets) {
    const Format& format = format_of(target);
    sinks.push_back(writers.emplace_back(format.make_writer(run, target, pulse)).get());
    options.detail |= format.detail;
  }
  process_run(files, stats, options, sinks);
}

trace::Run describe_rank(const Job& job, const JobRank& rank, const collector::RunStats& stats) {
  trace::Run run = describe_run(stats);
  run.clock = rank.clock;
  run.unix_offset += rank.clock.shift;
  if (job.is_distributed()) run.job_start = job.start;
  for (const collector::Diagnostic& diagnostic : job.diagnostics)
    run.diagnostics.push_back(diagnostic.message);
  return run;
}

void join_ranks(const Job& job, const ExportTarget& target) {
  if (target.is_shared && job.ranks.size() < job.world_size)
    return perfetto::join_if_complete(target.folder, job.world_size, job.start);
  std::vector<std::uint32_t> ranks(job.ranks.size());
  std::ranges::transform(job.ranks, ranks.begin(), &JobRank::rank);
  perfetto::join(target.folder, ranks);
}

void refuse_to_replace(const std::vector<fs::path>& files) {
  if (files.empty()) return;
  throw std::runtime_error(fmt::format(
      "{} exists; give another folder with -o, or --force to replace it", files[0].string()));
}

}  // namespace

bool can_be_gzipped(const std::string& format) {
  return format_of({format}).is_json;
}

std::vector<std::string> export_formats() {
  std::vector<std::string> names;
  for (const Format& format : kFormats) names.emplace_back(format.name);
  return names;
}

void refuse_to_overwrite(const std::vector<ExportTarget>& targets,
                         std::optional<std::uint32_t> rank) {
  for (const ExportTarget& target : targets) {
    if (target.format == kPerfetto)
      refuse_to_replace(io::if_present(perfetto::whole_in(target.folder)));
    for (const std::uint32_t one : rank ? std::set{*rank} : ranks_named_in(target.folder))
      refuse_to_replace(format_of(target).existing_files(target.folder, one));
  }
}

void refuse_to_replace_traces(const Job& job, const std::vector<ExportTarget>& targets) {
  for (const ExportTarget& target : targets) {
    if (job.traces.empty() || !format_of(target).is_json) continue;
    for (const std::uint32_t rank : ranks_named_in(target.folder)) {
      for (const fs::path& file : format_of(target).existing_files(target.folder, rank))
        job.refuse_to_replace_trace(file);
    }
  }
}

void remove_other_ranks(const std::vector<ExportTarget>& targets,
                        const std::function<bool(std::uint32_t)>& keeps) {
  for (const ExportTarget& target : targets) {
    for (const std::uint32_t rank : ranks_named_in(target.folder)) {
      if (keeps(rank)) continue;
      for (const fs::path& file : format_of(target).existing_files(target.folder, rank))
        fs::remove(file);
    }
  }
}

std::vector<collector::Diagnostic> export_job(const Job& job,
                                              const std::vector<ExportTarget>& targets,
                                              const JobExport& options) {
  // Chakra's edges follow the order of times, too.
  const auto is_graph = [](const ExportTarget& one) { return one.format == "et"; };
  if (!job.has_times && (options.assemble.steps || !std::ranges::all_of(targets, is_graph))) {
    throw std::runtime_error(
        "an execution trace has no times, so it converts only whole, to et; give its "
        "torch.profiler trace too, after a comma");
  }
  std::vector<std::vector<collector::Diagnostic>> diagnostics(job.ranks.size());
  for_each_rank(job, [&](std::size_t index) {
    const JobRank& rank = job.ranks[index];
    const collector::RunStats stats =
        collector::scan_run(rank.files, options.step_marker, options.scan_progress);
    diagnostics[index] = collector::find_diagnostics(stats);
    // Its problems say why, and the others are worth having.
    if (stats.processes.empty() && job.ranks.size() > 1) {
      diagnostics[index].push_back(
          {collector::DiagnosticKind::damaged, "nothing is left to export"});
      return remove_other_ranks(targets, [&](std::uint32_t other) { return other != rank.rank; });
    }
    write_targets(rank.files, stats, describe_rank(job, rank, stats), targets, options.assemble);
  });
  for (const ExportTarget& target : targets) {
    if (target.format == kPerfetto) join_ranks(job, target);
  }
  return merge_diagnostics(job, diagnostics);
}

}  // namespace optap::tools
