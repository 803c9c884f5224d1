#pragma once

#include <sys/types.h>

#include <filesystem>
#include <vector>

#include "collector/store/run_store.hpp"
#include "tools/export/exporter.hpp"
#include "tools/launch/channel.hpp"

namespace optap::tools {

/// Writes the exports of `run --to` in a process of its own, since the job may still be running.
class ExportProcess {
 public:
  /// `input` is the folder of the run or of a window. Progress and results go to `launcher`.
  ExportProcess(const std::filesystem::path& input, const std::vector<ExportTarget>& targets,
                const collector::RunStore& store, const Channel& launcher);

  [[nodiscard]] bool is_done() const;
  void cancel() const;

 private:
  pid_t pid_;
};

}  // namespace optap::tools
