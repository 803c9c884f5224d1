#include <fcntl.h>
#include <fmt/format.h>

#include <stdexcept>

#include "collector/host/procfs.hpp"
#include "tools/cli/commands.hpp"
#include "tools/launch/collector_process.hpp"

namespace optap::tools {

int collect(RunOptions options) {
  wire::UniqueFd socket(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  options.collector.starter = wire::Starter::job;
  options.collector.pid = collector::peer_of(socket.get()).pid;
  if (options.collector.pid <= 0) throw std::runtime_error("only optap's library starts `collect`");
  options.collector.command = collector::command_of(options.collector.pid);
  try {
    if (!options.force) refuse_to_overwrite(export_targets(options));
    collector::Collector collector(options.collector, std::move(socket));
    run_collector(collector, Channel({}), options);
  } catch (const std::exception& error) {
    throw std::runtime_error(fmt::format("{}; the job runs untraced", error.what()));
  }
}

}  // namespace optap::tools
