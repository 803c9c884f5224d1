#include "tools/analysis/summary_json.hpp"
#include "tools/analysis/summary_text.hpp"
#include "tools/commands.hpp"
#include "tools/console.hpp"

namespace optap::tools {
namespace {

Analysis analyse(const capture::RunFiles& files, const collector::RunSurvey& survey,
                 std::size_t top, Progress& progress, std::vector<trace::EventSink*> sinks) {
  OpTotals ops;
  GpuTotals gpu;
  OriginTotals origins;
  MemoryPeaks memory;
  sinks.insert(sinks.end(), {&ops, &gpu, &origins, &memory});
  collector::assemble_run(files, survey, {.progress = progress.second_pass()}, sinks);
  return {ops.ranking(top), gpu.report(top), origins.report(top), memory.report(top)};
}

// One rank is shown in full. Of the others only a row, their problems and their collectives are
// kept.
std::string summarize(const SummaryOptions& options) {
  collector::Job job = collector::open_job(options.input);
  const std::size_t shown = options.input.rank ? job.index_of(*options.input.rank) : 0;
  JobSummary summary{
      .job = job, .rows = std::vector<RankRow>(job.ranks.size()), .top = options.top};
  std::vector<std::vector<collector::Problem>> problems(job.ranks.size());
  collector::RunSurvey shown_survey;
  Analysis analysis;

  CollectiveReport& collectives = summary.collectives;
  collectives.clocks =
      collector::align_clocks(job, {}, Progress("aligning clocks", job.bytes).second_pass());
  for (const collector::JobRank& rank : job.ranks) collectives.endings[rank.rank] = {};
  collector::Meetings meetings;

  Progress progress("reading", job.bytes);
  const auto read_rank = [&](std::size_t index) {
    const collector::JobRank& rank = job.ranks[index];
    collector::RunSurvey survey =
        collector::survey_run(rank.files, options.input.step_marker, progress.first_pass());
    summary.rows[index] = row_of(rank, survey);
    problems[index] = collector::find_problems(survey);
    trace::Run run = collector::describe_run(survey);
    run.unix_offset += rank.clock.shift;
    collector::Meetings::Reader reader(meetings, run);
    RankEndingFinder ending(survey, run);
    std::vector<trace::EventSink*> sinks;
    if (job.ranks.size() > 1) sinks = {&reader, &ending};
    if (index == shown) {
      shown_survey = std::move(survey);
      analysis = analyse(rank.files, shown_survey, options.top, progress, sinks);
    } else {
      collector::assemble_run(rank.files, survey, {.progress = progress.second_pass()}, sinks);
    }
    collectives.endings.at(rank.rank) = ending.report();
  };
  collector::for_each_rank(job, read_rank, collector::kMostReaders);
  collectives.match(meetings);
  summary.problems = collector::merge_problems(job, problems);
  return (options.json ? summary_json : summary_text)(shown_survey, analysis, summary);
}

}  // namespace

int summary(const SummaryOptions& options) {
  print(summarize(options));
  return 0;
}

}  // namespace optap::tools
