/// Shows the part of a summary that is about all ranks. It keeps a few numbers of each.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "formats/base/json_writer.hpp"
#include "tools/analysis/totals/event_counts.hpp"
#include "tools/processor/job/job_loader.hpp"
#include "tools/processor/process_run.hpp"
#include "tools/summary/collective_summary.hpp"
#include "tools/terminal/text_page.hpp"

namespace optap::tools {

struct RankRow {
  std::uint32_t rank = 0;
  std::string host;
  std::string run;
  std::int32_t pid = 0;
  std::uint64_t processes = 0;
  std::uint64_t ops = 0;
  std::uint64_t kernels = 0;
  std::uint64_t steps = 0;
  std::optional<trace::Time> median_step;
};

/// `counts` are those of the steps in `range`.
RankRow row_of(const JobRank& rank, const collector::RunStats& stats, StepRange range,
               const EventCounts& counts);

struct JobSummary {
  Job job;
  std::vector<RankRow> rows;
  std::vector<collector::Diagnostic> diagnostics;  ///< They cover the job and all its ranks.
  std::size_t top = 0;                             ///< The text shows at most this many rows.
  CollectiveReport collectives;
};

/// The job must have more than one attempt.
std::string attempt_in_words(const Job& job);

text::Json problems_json(std::span<const collector::Diagnostic> diagnostics);
void add_warnings(TextPage& page, const JobSummary& summary);

/// These two are for a distributed job.
void add_job(TextPage& page, const JobSummary& summary);
text::JsonObject json_of_job(const JobSummary& summary);

}  // namespace optap::tools
