#include "tools/summary/summary.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <stdexcept>
#include <utility>

#include "tools/analysis/distributed/rank_causes.hpp"
#include "tools/analysis/history/history_findings.hpp"
#include "tools/analysis/history/incidents.hpp"
#include "tools/processor/job/segment_choice.hpp"
#include "tools/processor/process_run.hpp"
#include "tools/terminal/console.hpp"

namespace optap::tools {
namespace {

/// Reads the ranks of a job into a summary, several at a time.
class SummaryReader {
 public:
  SummaryReader(const InputOptions& input, Summary& summary)
      : input_(input), summary_(summary), job_(summary.job.job), diagnostics_(job_.ranks.size()) {
    summary_.incidents = read_incidents(job_);
    summary_.job.rows.resize(job_.ranks.size());
    for (const JobRank& rank : job_.ranks) {
      summary_.job.collectives.last_states[rank.rank] = {};
      summary_.job.collectives.spans[rank.rank] = collector::TimeSpan{};
    }
  }

  void read_alone(const RankListener& listener) {
    read_rank(0, listener);
    summary_.job.diagnostics = diagnostics_[0];
    cover_whole_run();
  }

  void read() {
    if (!input_.steps && !input_.step_marker) {
      for (JobRank& rank : job_.ranks) skip_middle_segments(rank.files, summary_.incidents);
    }
    CollectiveReport& collectives = summary_.job.collectives;
    collectives.clocks =
        align_clocks(job_, {}, Progress("aligning clocks", job_.bytes).second_pass());
    Progress progress("reading", job_.bytes);
    const RankListener counted{.scan_progress = progress.first_pass(),
                               .progress = progress.second_pass()};
    for_each_rank(job_, [&](std::size_t index) { read_rank(index, counted); }, kMostReaders);
    collectives.match(matcher_);
    summary_.job.diagnostics = merge_diagnostics(job_, diagnostics_);
    if (job_.has_times && !summary_.analysis.steps.steps.empty()) compare_ranks();
    cover_whole_run();
  }

 private:
  void cover_whole_run() {
    const collector::RunStats& stats = summary_.stats;
    std::erase_if(summary_.incidents, [&](const capture::Incident& one) {
      return !stats.has_jobs_marker || (input_.steps && (one.last_step < input_.steps->first ||
                                                         one.step >= input_.steps->end));
    });
    for (capture::Incident& incident : summary_.incidents)
      explain_incident(incident, summary_.analysis, job_.ranks[summary_.shown].rank);
    if (!summary_.history) return;
    if (summary_.history->has_calls && !summary_.history->is_thinned())
      summary_.analysis.kinds.take_lengths(summary_.history->rows);
    summary_.analysis.between_steps.reset();
    const bool may_use_gpu = summary_.history->is_paused ? !stats.journal.no_gpu.has_value()
                                                         : !stats.why_no_gpu().has_value();
    std::vector<capture::Incident> own = summary_.incidents;
    std::erase_if(own, [&](const capture::Incident& one) {
      return job_.is_distributed() && one.rank != job_.ranks[summary_.shown].rank;
    });
    extend_findings(summary_.analysis, *summary_.history, own, may_use_gpu);
  }

  /// Returns nothing unless it has more steps than were read. The other ranks need only a median.
  std::optional<StepHistory> read_history(std::size_t index, collector::RunStats& stats,
                                          const Analysis* analysis) const {
    const capture::RunFiles& files = job_.ranks[index].files;
    if (!has_steps_without_ops(files)) return std::nullopt;
    const std::vector<capture::HistoryRow> read =
        analysis != nullptr ? rows_of(analysis->steps, analysis->breakdown)
                            : std::vector<capture::HistoryRow>();
    HistoryChoice choice{input_.steps.value_or(StepRange{}), read};
    if (index != summary_.shown) choice.most_rows = 1 << 16;
    std::optional<StepHistory> history = read_step_history(files, stats, choice);
    return history && history->steps > read.size() ? std::move(history) : std::nullopt;
  }

  /// Who is late shows only once all ranks are read, so the few that matter are read again.
  void compare_ranks() {
    const CollectiveReport& collectives = summary_.job.collectives;
    const std::uint32_t shown = job_.ranks[summary_.shown].rank;
    std::map<std::uint32_t, Analysis> others;
    std::uint64_t bytes = 0;
    for (const std::uint32_t rank : ranks_to_compare(collectives.waits, shown)) {
      if (!collectives.spans.at(rank)) continue;
      others[rank] = {};
      bytes += job_.bytes / job_.ranks.size();
    }
    if (others.empty()) return;
    Progress progress("comparing ranks", bytes);
    const auto analyse = [&](std::size_t index) {
      const JobRank& rank = job_.ranks[index];
      const auto found = others.find(rank.rank);
      if (found == others.end()) return;
      const collector::RunStats stats =
          collector::scan_run(rank.files, input_.step_marker, progress.first_pass());
      Analyzer::Options options = Analyzer::Options::of(stats, input_.steps);
      options.outlined_step = summary_.analysis.typical_step;
      Analyzer analyzer(std::move(options));
      trace::EventSink* const sinks[] = {&analyzer};
      process_run(rank.files, stats, {.steps = input_.steps, .progress = progress.second_pass()},
                  sinks);
      found->second = analyzer.report(0);
    };
    for_each_rank(job_, analyse, kMostReaders);
    explain_waits(collectives.waits, shown, summary_.analysis, others);
  }

  /// Stores when a rank ran the chosen steps. Returns false if it has none of them.
  bool find_chosen_steps(std::uint32_t rank, const collector::RunStats& stats,
                         const trace::Run& run) {
    if (!input_.steps) return false;
    std::optional<collector::TimeSpan>& span = summary_.job.collectives.spans.at(rank);
    span = find_span(stats.main_process(), *input_.steps);
    if (!span) return false;
    if (span->begin != trace::Time::min()) span->begin += run.unix_offset;
    if (span->end != trace::Time::max()) span->end += run.unix_offset;
    return true;
  }

  void add_failure(const collector::RunStats& stats, std::optional<RankFailure> rank) {
    const std::scoped_lock lock(mutex_);
    Failure& failure = summary_.failure ? *summary_.failure : summary_.failure.emplace();
    // Each node has a status of its own, and the first to fail has the one that counts.
    const bool is_first = failure.ranks.empty() || (rank && rank->time < failure.ranks[0].time);
    if (is_first && stats.journal.ended) failure.wait_status = stats.journal.ended->wait_status;
    if (!rank) return;
    const auto position =
        std::ranges::upper_bound(failure.ranks, rank->time, {}, &RankFailure::time);
    failure.ranks.insert(position, std::move(*rank));
  }

  void read_rank(std::size_t index, const RankListener& listener) {
    const JobRank& rank = job_.ranks[index];
    collector::RunStats stats =
        collector::scan_run(rank.files, input_.step_marker, listener.scan_progress);
    trace::Run run = describe_run(stats);
    run.unix_offset += rank.clock.shift;

    std::vector<trace::EventSink*> unfiltered;
    CollectiveMatcher::Reader reader(matcher_, run);
    LastStateFinder last_state(stats, run);
    if (job_.ranks.size() > 1) unfiltered = {&reader, &last_state};
    std::optional<FailureFinder> failure;
    if (has_failed(stats)) unfiltered.push_back(&failure.emplace(stats, run));

    std::vector<trace::EventSink*> sinks;
    const bool is_filtered = find_chosen_steps(rank.rank, stats, run);
    EventCounter counter(stats);
    if (is_filtered) sinks.push_back(&counter);
    std::optional<Analyzer> analyzer;
    std::optional<Analyzer::EarlierEvents> earlier;
    std::optional<StepHistory> history;
    if (index != summary_.shown || (input_.steps && !is_filtered))
      history = read_history(index, stats, nullptr);
    if (index == summary_.shown && !history) {
      Analyzer::Options options = Analyzer::Options::of(stats, input_.steps);
      options.on_op = listener.on_op;
      if (listener.sink) sinks.push_back(&listener.sink(stats));
      sinks.push_back(&analyzer.emplace(std::move(options)));
      if (is_filtered) unfiltered.push_back(&earlier.emplace(*analyzer));
    }
    process_run(rank.files, stats,
                {.steps = is_filtered ? input_.steps : std::nullopt,
                 .progress = listener.progress,
                 .unfiltered = unfiltered},
                sinks);

    EventCounts counts = input_.steps ? counter.counts() : EventCounts::of_whole(stats);
    if (analyzer) {
      summary_.analysis = analyzer->report(summary_.job.top);
      analyzer.reset();
      history = read_history(index, stats, &summary_.analysis);
    } else if (index == summary_.shown) {
      summary_.has_read_ops = false;
    }
    diagnostics_[index] = collector::find_diagnostics(stats);
    RankRow& row = summary_.job.rows[index] =
        row_of(rank, stats, input_.steps.value_or(StepRange{}), counts);
    if (history)
      std::tie(row.pid, row.steps, row.median_step) =
          std::tuple(history->pid, history->steps, history->median);
    summary_.job.collectives.last_states.at(rank.rank) = last_state.report();
    if (failure) add_failure(stats, failure->report());
    if (index != summary_.shown) return;
    if (!job_.has_times) summary_.analysis.findings.clear();
    summary_.history = std::move(history);
    summary_.counts = std::move(counts);
    summary_.stats = std::move(stats);
  }

  const InputOptions& input_;
  Summary& summary_;
  Job& job_;
  std::vector<std::vector<collector::Diagnostic>> diagnostics_;
  CollectiveMatcher matcher_;
  std::mutex mutex_;
};

}  // namespace

Summary read_summary(const InputOptions& input, std::size_t top) {
  return read_summary(open_job(input), input, top);
}

Summary read_summary(Job job, const InputOptions& input, std::size_t top) {
  Summary summary{.job = {.job = std::move(job), .top = top}, .steps = input.steps};
  if (input.steps && !summary.job.job.has_times)
    throw std::runtime_error("an execution trace has no times, so --steps cannot cut it");
  if (input.rank) summary.shown = summary.job.job.index_of(*input.rank);
  SummaryReader(input, summary).read();
  return summary;
}

Summary read_rank_alone(const Job& job, const JobRank& rank, const InputOptions& input,
                        const RankListener& listener) {
  Summary summary{.job = {.job = {.id = job.id, .world_size = job.world_size, .ranks = {rank}}},
                  .steps = input.steps};
  SummaryReader(input, summary).read_alone(listener);
  return summary;
}

}  // namespace optap::tools
