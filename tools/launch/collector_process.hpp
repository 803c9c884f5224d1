#pragma once

#include <optional>
#include <string>
#include <vector>

#include "collector/collector.hpp"
#include "formats/control/messages.hpp"
#include "tools/export/exporter.hpp"
#include "tools/launch/channel.hpp"

namespace optap::tools {

struct RunOptions {
  collector::CollectorOptions collector;
  /// A job with windows opens this one without a trigger.
  std::optional<control::When> when;
  std::vector<std::string> formats;
  bool gzip = false;
  bool force = false;
  bool quiet = false;  ///< If it is set, the collector's lines are not printed.
};

/// Returns where `--to` writes the run, or its first window.
std::vector<ExportTarget> export_targets(const RunOptions& options);

/// This is the main function of the collector's process. It works until the job and the last traced
/// process have gone, sends the launcher its closing lines, and writes the exports.
[[noreturn]] void run_collector(collector::Collector& collector, Channel launcher,
                                const RunOptions& options);

}  // namespace optap::tools
