#include "tools/launch/export_process.hpp"
#include "tools/processor/distributed/clock_sync.hpp"

#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <stdexcept>

#include "tools/launch/process_setup.hpp"
#include "tools/terminal/console.hpp"

namespace optap::tools {
namespace {

// Like all signals it stays blocked. No scheduler sends this one.
bool is_cancelled() {
  sigset_t pending;
  return sigpending(&pending) == 0 && sigismember(&pending, SIGRTMIN) == 1;
}

void write_exports(const std::filesystem::path& input, const std::vector<ExportTarget>& targets,
                   const collector::RunStore& store, const Channel& launcher) {
  Job job = open_job({input});
  align_clocks(job);
  Progress progress("converting", job.bytes,
                    [&](std::string_view text) { launcher.send(Channel::Kind::status, text); });
  const auto advance = [&, count = progress.second_pass()](std::uint64_t bytes) {
    count(bytes);
    if (const auto error = store.disk_objection(0)) throw std::runtime_error(*error);
    if (is_cancelled()) throw std::runtime_error("it was cancelled");
  };
  export_job(job, targets, {{}, progress.first_pass(), {.progress = advance}});
  // Other collectors write the rest of this job's ranks there.
  remove_other_ranks(targets,
                     [&](std::uint32_t rank) { return rank < std::max(job.world_size, 1U); });
}

}  // namespace

ExportProcess::ExportProcess(const std::filesystem::path& input,
                             const std::vector<ExportTarget>& targets,
                             const collector::RunStore& store, const Channel& launcher)
    : pid_(fork()) {
  const auto say_why_not = [&](std::string_view cause) {
    launcher.send(Channel::Kind::line,
                  fmt::format("no export: {}; `optap convert` can try again", cause));
  };
  if (pid_ < 0) say_why_not("no process could be started");
  if (pid_ != 0) return;
  try {
    umask(S_IRWXG | S_IRWXO);  // An export holds as much of the job as its run does.
    close_descriptors_but(launcher.descriptor());
    write_exports(input, targets, store, launcher);
    for (const ExportTarget& target : targets) {
      launcher.send(Channel::Kind::line, fmt::format("wrote the {} export to {}", target.format,
                                                     target.folder.string()));
    }
  } catch (const std::exception& error) {
    say_why_not(error.what());
  }
  _exit(0);
}

bool ExportProcess::is_done() const {
  return pid_ < 0 || waitpid(pid_, nullptr, WNOHANG) != 0;
}

void ExportProcess::cancel() const {
  if (pid_ > 0) kill(pid_, SIGRTMIN);
}

}  // namespace optap::tools
