#include "tools/analysis/summary.hpp"

#include <algorithm>
#include <utility>

#include "collector/assemble/assemble.hpp"
#include "tools/analysis/analyser.hpp"
#include "tools/console.hpp"

namespace optap::tools {
namespace {

Analyser::Outline outline_of(const collector::RunSurvey& survey) {
  const collector::ProcessSurvey* const main = survey.main_process();
  return {
      .steps = step_times(survey),
      .has_gpu_work = std::ranges::any_of(survey.processes,
                                          [](const auto& one) { return one.gpu.has_activity(); }),
      .lacks_gpu_work = main != nullptr && main->gpu.loss.dropped + main->gpu.loss.unreadable > 0};
}

}  // namespace

Summary read_summary(const InputOptions& input, std::size_t top, const ExtraSinks& more) {
  Summary summary{.job = {.job = collector::open_job(input), .top = top}};
  collector::Job& job = summary.job.job;
  const std::size_t shown = input.rank ? job.index_of(*input.rank) : 0;
  summary.job.rows.resize(job.ranks.size());
  std::vector<std::vector<collector::Problem>> problems(job.ranks.size());

  CollectiveReport& collectives = summary.job.collectives;
  collectives.clocks =
      collector::align_clocks(job, {}, Progress("aligning clocks", job.bytes).second_pass());
  for (const collector::JobRank& rank : job.ranks) collectives.endings[rank.rank] = {};
  collector::Meetings meetings;

  Progress progress("reading", job.bytes);
  const auto read_rank = [&](std::size_t index) {
    const collector::JobRank& rank = job.ranks[index];
    collector::RunSurvey survey =
        collector::survey_run(rank.files, input.step_marker, progress.first_pass());
    summary.job.rows[index] = row_of(rank, survey);
    problems[index] = collector::find_problems(survey);
    trace::Run run = collector::describe_run(survey);
    run.unix_offset += rank.clock.shift;
    collector::Meetings::Reader reader(meetings, run);
    RankEndingFinder ending(survey, run);

    std::vector<trace::EventSink*> sinks;
    if (job.ranks.size() > 1) sinks = {&reader, &ending};
    std::optional<Analyser> analyser;
    if (index == shown) {
      sinks.push_back(&analyser.emplace(outline_of(survey)));
      if (more) std::ranges::copy(more(analyser->steps()), std::back_inserter(sinks));
    }
    collector::assemble_run(rank.files, survey, {.progress = progress.second_pass()}, sinks);
    collectives.endings.at(rank.rank) = ending.report();
    if (!analyser) return;
    summary.analysis = analyser->report(top);
    if (!job.has_times) summary.analysis.findings.clear();
    summary.survey = std::move(survey);
  };
  collector::for_each_rank(job, read_rank, collector::kMostReaders);
  collectives.match(meetings);
  summary.job.problems = collector::merge_problems(job, problems);
  return summary;
}

}  // namespace optap::tools
