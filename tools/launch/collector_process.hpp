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
  /// The window to open without being asked, in a job with windows.
  std::optional<control::When> when;
  std::vector<std::string> formats;
  bool gzip = false;
  bool force = false;
  bool quiet = false;  ///< Passes on none of the collector's lines.
};

/// Where `--to` writes the run, or its first window.
std::vector<ExportTarget> export_targets(const RunOptions& options);

/// The life of the collector's process: it works until the job and the last traced process have
/// gone, tells the launcher, if there is one, what to say, and writes the exports.
[[noreturn]] void be_collector(collector::Collector& collector, Channel launcher,
                               const RunOptions& options);

}  // namespace optap::tools
