#include "tools/analysis/summary_json.hpp"
#include "tools/analysis/summary_text.hpp"
#include "tools/commands.hpp"
#include "tools/console.hpp"

namespace optap::tools {
namespace {

/// Each thread holds a rank's survey and decoders, so this bounds the memory on any machine.
constexpr std::size_t kMostReaders = 16;

Analysis analyse(const capture::RunFiles& files, const collector::RunSurvey& survey,
                 std::size_t top, Progress& progress) {
  OpTotals ops;
  GpuTotals gpu;
  OriginTotals origins;
  MemoryPeaks memory;
  trace::EventSink* const sinks[] = {&ops, &gpu, &origins, &memory};
  collector::assemble_run(files, survey, {.progress = progress.second_pass()}, sinks);
  return {ops.ranking(top), gpu.report(top), origins.report(top), memory.report(top)};
}

// One rank is shown in full. Of the others only a row and their problems are kept.
std::string summarize(const SummaryOptions& options) {
  const collector::Job job = collector::open_job(options.input);
  const std::size_t shown = options.input.rank ? job.index_of(*options.input.rank) : 0;
  JobSummary summary{
      .job = job, .rows = std::vector<RankRow>(job.ranks.size()), .top = options.top};
  std::vector<std::vector<collector::Problem>> problems(job.ranks.size());
  collector::RunSurvey shown_survey;
  Analysis analysis;

  Progress progress("reading", job.bytes);
  const auto read_rank = [&](std::size_t index) {
    const collector::JobRank& rank = job.ranks[index];
    collector::RunSurvey survey =
        collector::survey_run(rank.files, options.input.step_marker, progress.first_pass());
    summary.rows[index] = row_of(rank, survey);
    problems[index] = collector::find_problems(survey);
    if (index != shown) return;
    shown_survey = std::move(survey);
    analysis = analyse(rank.files, shown_survey, options.top, progress);
  };
  collector::for_each_rank(job, read_rank, kMostReaders);
  summary.problems = collector::merge_problems(job, problems);
  return (options.json ? summary_json : summary_text)(shown_survey, analysis, summary);
}

}  // namespace

int summary(const SummaryOptions& options) {
  print(summarize(options));
  return 0;
}

}  // namespace optap::tools
