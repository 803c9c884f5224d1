/// A job is what one launch made: one run, or the runs of many collectors. It is read rank by rank.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "collector/scan/diagnostics.hpp"
#include "formats/base/file.hpp"
#include "formats/capture/directory_layout.hpp"
#include "formats/trace/ranks.hpp"
#include "tools/processor/process_run.hpp"

namespace optap::tools {

struct JobRank {
  std::uint32_t rank = 0;
  std::string host;
  capture::RunFiles files;  ///< Of the rank's own process and its workers, for `scan_run`.
  trace::ClockCorrection clock;
};

struct Job {
  std::string id;                ///< That of its first run.
  std::uint32_t world_size = 0;  ///< 0 if it is not distributed. Then it has just rank 0.
  std::uint32_t attempt = 0;     ///< Which start of its workers this is, from 0.
  std::uint32_t attempts = 1;
  std::chrono::nanoseconds start{};  ///< Since 1970.
  std::vector<JobRank> ranks;        ///< Those that the capture holds, in order.
  std::vector<std::uint32_t> missing;
  std::vector<collector::Diagnostic>
      diagnostics;  ///< Of the job as a whole, such as missing ranks.
  std::uint64_t bytes = 0;
  /// Holds the ranks' files, if they were made from another tool's traces.
  std::shared_ptr<io::TemporaryFolder> imported;
  std::vector<std::filesystem::path> traces;  ///< The files of that tool.
  bool has_times = true;  ///< An execution trace alone has none, and they all read as equal.

  [[nodiscard]] bool is_distributed() const { return world_size > 0; }
  /// In `ranks`. Throws if it is not there.
  [[nodiscard]] std::size_t index_of(std::uint32_t rank) const;
  /// Throws if `output` is one of `traces`. An import leaves things out, so it is no copy of them.
  void refuse_to_replace_trace(const std::filesystem::path& output) const;
};

struct JobChoice {
  using Show = std::function<void(std::string_view)>;

  std::filesystem::path capture;  ///< Or else the traces of another tool.
  std::string run;                ///< Any run of the job. Empty for the newest.
  std::optional<std::uint32_t> window;
  std::optional<std::uint32_t> attempt;  ///< By default the last.
  Show show;                             ///< Told how far an import has come.
};

/// These options choose the job to read, and the part of it.
struct InputOptions : JobChoice {
  std::optional<std::uint32_t> rank;
  std::optional<std::string> step_marker;
  std::optional<StepRange> steps;
};

/// Of a capture it reads only journals and folders. Other traces it imports whole.
Job open_job(const JobChoice& choice);
/// Imports the traces of other tools into a temporary capture, if `choice` names any.
std::optional<Job> import_job(const JobChoice& choice);

/// Each thread holds a rank's survey and decoders, so this bounds the memory on any machine.
inline constexpr std::size_t kMostReaders = 16;

/// Calls `work` with each index of `job.ranks`, on all cores. Throws the first failure at the end.
void for_each_rank(const Job& job, const std::function<void(std::size_t)>& work,
                   std::size_t most_threads = SIZE_MAX);

/// "rank 3", "ranks 0-2,5"
std::string ranks_in_words(std::span<const std::uint32_t> ranks);

/// What one run's journal says of its ranks, for the closing lines. None if it has no ranks.
std::vector<std::string> rank_lines(const capture::Journal& journal);

/// The job's own, and then each of its ranks' once, with the ranks that have it.
std::vector<collector::Diagnostic> merge_diagnostics(
    const Job& job, std::span<const std::vector<collector::Diagnostic>> of_ranks);

}  // namespace optap::tools
