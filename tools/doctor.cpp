/// Traces a small job, or the user's own, and says what came of each source.
#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "collector/assemble/problems.hpp"
#include "collector/host.hpp"
#include "formats/io/file.hpp"
#include "formats/text/escape.hpp"
#include "formats/text/units.hpp"
#include "tools/analysis/page.hpp"
#include "tools/commands.hpp"
#include "tools/console.hpp"
#include "tools/launch/job.hpp"
#include "tools/launch/process.hpp"

namespace optap::tools {
namespace {

namespace fs = std::filesystem;
using collector::ProcessSurvey;

constexpr const char* kTrialJob = R"(
import ctypes, importlib.util, warnings
warnings.simplefilter("ignore")
if importlib.util.find_spec("torch"):
    import torch
    torch.ones(2).neg()
    if torch.cuda.is_available():
        torch.ones(2, device="cuda").neg().cpu()
try:
    ctypes.CDLL("libcuda.so.1").cuInit(0)
except OSError:
    pass
)";

/// Returns the wait status of `optap run`. The job's output goes to standard error.
int trace_quietly(const std::vector<std::string>& command, const fs::path& capture) {
  const pid_t parent = getpid();
  const pid_t launcher = fork_or_throw();
  if (launcher == 0) {
    die_with(parent);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    try {
      _exit(run({.collector = {.capture = capture, .command = command}, .quiet = true}));
    } catch (const std::exception& error) {
      say(error.what());
      _exit(1);
    }
  }
  // Ctrl-C ends the job, after which there is still something to tell and a folder to remove.
  static_cast<void>(std::signal(SIGINT, SIG_IGN));
  int status = 0;
  waitpid(launcher, &status, 0);
  return status;
}

std::string host_side(const collector::RunSurvey& run) {
  for (const ProcessSurvey& process : run.processes) {
    if (!process.torch) continue;
    return fmt::format(
        "traced, with {}: {}",
        process.torch->degraded.empty() ? "inputs and outputs" : "names and times only",
        text::counted(run.total(&ProcessSurvey::ops), "op"));
  }
  return "not traced: no process loaded PyTorch";
}

class StackCount final : public trace::EventSink {
 public:
  void on_op(const trace::Op& op) override { ops += op.cause.stack ? 1 : 0; }

  std::uint64_t ops = 0;
};

std::string stacks_side(const capture::RunFiles& files, const collector::RunSurvey& run) {
  StackCount count;
  trace::EventSink* const sinks[] = {&count};
  collector::assemble_run(files, run, {}, sinks);
  return count.ops > 0 ? "traced, for " + text::counted(count.ops, "op") : "none seen";
}

void add_lines_without_launcher(Page& page) {
  page.line();
  page.line("To trace a job without `optap run`, give it this environment:");
  const fs::path preload = find_preload();
  const bool has_space = preload.string().find(' ') != std::string::npos;
  if (has_space)
    page.line("  LD_LIBRARY_PATH=" + text::shell_quoted(preload.parent_path().string()));
  page.line("  LD_PRELOAD=" +
            text::shell_quoted((has_space ? preload.filename() : preload).string()));
  page.line(fmt::format("  {}={}", wire::kOutputVariable,
                        text::shell_quoted(fs::absolute(kDefaultCapture).string())));
  page.line(fmt::format("and any options of `optap run` as {}='--keep-last 30s'.",
                        wire::kOptionsVariable));
}

void add_gpu_side(Page& page, const collector::RunSurvey& run) {
  const std::optional<std::string> reason = run.why_no_gpu();
  page.field("GPU",
             reason ? "not traced: " + *reason
                    : "traced: " + text::counted(run.gpu_total(trace::GpuKind::kernel), "kernel"));
  for (const ProcessSurvey& process : run.processes) {
    const auto& status = process.gpu.status;
    if (!status || status->library.empty()) continue;
    page.field("CUPTI", fmt::format("{}, API version {}", status->library, status->version));
    for (const auto& [id, device] : process.gpu.devices) {
      page.field(fmt::format("GPU {}", id),
                 fmt::format("{}, sm_{}{}, {}", device.name, device.major, device.minor,
                             text::byte_size(device.memory)));
    }
    return;
  }
}

}  // namespace

int doctor(std::vector<std::string> command) {
  Page page;
  page.field("Preload", find_preload().string());
  page.field("Clock", wire::best_tick_source() == wire::TickSource::cycles
                          ? "the processor's cycle counter"
                          : "CLOCK_MONOTONIC, which is slower to read than a cycle counter");
  page.field("Tried", command.empty()
                          ? "a few ops in python3; for a job of your own: optap doctor -- COMMAND"
                          : shortened(text::shell_command(command), 300));
  if (command.empty()) command = {"python3", "-c", kTrialJob};

  const io::TemporaryFolder capture;
  const int status = trace_quietly(command, capture.path());
  if (fs::is_empty(capture.path())) {
    print(page.text());
    return 1;  // `run` has said why.
  }
  const capture::RunFiles files = capture::open_run(capture.path());
  const collector::RunSurvey run = collector::survey_run(files, {});
  if (status != 0) page.field("Ended", ending_of(status));
  page.field("PyTorch", host_side(run));
  if (run.total(&ProcessSurvey::ops) > 0) page.field("Stacks", stacks_side(files, run));
  add_gpu_side(page, run);
  for (const collector::Problem& problem : collector::find_problems(run)) {
    if (problem.kind != "no_gpu" || !run.why_no_gpu()) page.field("Warning", problem.message);
  }
  add_lines_without_launcher(page);
  print(page.text());
  return 0;
}

}  // namespace optap::tools
