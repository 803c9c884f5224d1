#pragma once

#include <vector>

#include "collector/collector.hpp"
#include "tools/cli/commands.hpp"
#include "tools/export/exporter.hpp"
#include "tools/launch/channel.hpp"

namespace optap::tools {

/// Where `--to` writes the run, or its first window.
std::vector<ExportTarget> export_targets(const RunOptions& options);

/// The life of the collector's process: it works until the job and the last traced process have
/// gone, tells the launcher, if there is one, what to say, and writes the exports.
[[noreturn]] void be_collector(collector::Collector& collector, Channel launcher,
                               const RunOptions& options);

}  // namespace optap::tools
