#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "collector/assemble/assemble.hpp"
#include "collector/assemble/job.hpp"

namespace optap::collector {

/// The names that `--to` takes.
std::vector<std::string> export_formats();

struct ExportTarget {
  std::string format;
  std::filesystem::path folder;
};

/// Throws if writing would replace an earlier export, of that rank or of any.
void refuse_to_overwrite(const std::vector<ExportTarget>& targets,
                         std::optional<std::uint32_t> rank = {});

/// Removes the files of ranks that are not to be kept, which would pass for part of this job.
void remove_other_ranks(const std::vector<ExportTarget>& targets,
                        const std::function<bool(std::uint32_t)>& keeps);

/// Writes every target in one pass, replacing any earlier export there.
void export_run(const capture::RunFiles& files, const RunSurvey& survey,
                const std::vector<ExportTarget>& targets, AssembleOptions options);

struct JobExport {
  std::optional<std::string> step_marker;
  capture::ReadProgress
      survey_progress;  ///< This and the one in `assemble` are called on many threads.
  AssembleOptions assemble;
};

/// Likewise for every rank of `job`, side by side. Returns their problems. A rank that cannot be
/// written stops no other.
std::vector<Problem> export_job(const Job& job, const std::vector<ExportTarget>& targets,
                                const JobExport& options);

}  // namespace optap::collector
