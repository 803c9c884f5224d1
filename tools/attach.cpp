/// This process is the collector of the window that it opens, so nothing is left running
/// afterwards.
#include <fmt/format.h>

#include <cstring>
#include <fstream>
#include <stdexcept>

#include "collector/host.hpp"
#include "formats/text/units.hpp"
#include "tools/attach/inject.hpp"
#include "tools/commands.hpp"
#include "tools/console.hpp"
#include "tools/control/jobs.hpp"
#include "tools/control/saved_window.hpp"
#include "tools/control/stop_signal.hpp"
#include "tools/launch/job.hpp"
#include "tools/launch/process.hpp"

namespace optap::tools {
namespace {

constexpr std::chrono::seconds kJoinPatience{10};

struct Attacher final : collector::Asker {
  void reply(control::Reply reply) override {
    if (const auto* const news = std::get_if<control::News>(&reply)) return say(news->text);
    outcome = std::move(reply);
  }
  [[nodiscard]] bool has_withdrawn() const override { return is_interrupted; }

  control::Reply outcome;
  bool is_interrupted = false;
};

/// True too where that cannot be seen, so that the attach itself says why not.
bool may_have_work(pid_t pid) {
  std::ifstream maps(fmt::format("/proc/{}/maps", pid));
  bool is_readable = false;
  for (std::string line; std::getline(maps, line); is_readable = true) {
    if (line.find("/libtorch_cpu") != std::string::npos ||
        line.find("/libcuda.so") != std::string::npos)
      return true;
  }
  return !is_readable;
}

std::vector<pid_t> targets_of(const AttachOptions& options) {
  const std::vector<pid_t> children = descendants_of(options.pid);
  std::vector<pid_t> targets{options.pid};
  if (options.children) targets.insert(targets.end(), children.begin(), children.end());
  std::erase_if(targets, [](pid_t pid) { return pid == getpid() || !may_have_work(pid); });
  if (!targets.empty()) return targets;
  const bool children_have = std::ranges::any_of(children, may_have_work);
  throw std::runtime_error(fmt::format("process {} has loaded neither PyTorch nor CUDA{}",
                                       options.pid,
                                       children_have ? "; for its children, give --children" : ""));
}

/// Returns how many took the library. One of several that refuses is only named.
std::size_t inject_all(const std::vector<pid_t>& targets, const wire::Session& session) {
  std::size_t count = 0;
  for (const pid_t pid : targets) {
    try {
      const Injection injection = inject(pid, find_preload(), wire::format_session(session));
      if (injection.result != 0) {
        throw std::runtime_error(fmt::format("process {} could not start optap's thread: {}", pid,
                                             std::strerror(injection.result)));
      }
      say(fmt::format("attached to process {}, which paused for {}", pid,
                      text::duration(injection.paused)));
      ++count;
    } catch (const std::runtime_error& error) {
      if (count == 0 && pid == targets.back()) throw;
      say(error.what());
    }
  }
  return count;
}

void join(collector::Collector& collector, const std::vector<pid_t>& targets) {
  const std::size_t count = inject_all(targets, collector.session());
  const std::chrono::nanoseconds deadline = wire::monotonic_now() + kJoinPatience;
  while (collector.joined_processes() < count && wire::monotonic_now() < deadline)
    collector.work(-1);
  if (collector.joined_processes() == 0) {
    throw std::runtime_error(
        "the process took optap's library but does not answer: it is stopped, has ended, or is "
        "being traced by another optap");
  }
  if (collector.joined_processes() < count)
    say(text::counted(count - collector.joined_processes(), "process") + " did not answer");
}

int trigger_instead(AttachOptions options) {
  say(fmt::format("process {} runs under optap already, so this is a trigger{}", options.pid,
                  options.capture ? ", and the window goes to that capture" : ""));
  return trigger({std::to_string(options.pid), std::move(options.window)});
}

}  // namespace

int attach(AttachOptions options) {
  if (std::ranges::any_of(all_jobs(false),
                          [&](const Job& job) { return job.has_process(options.pid); }))
    return trigger_instead(std::move(options));
  if (!apply_config(options.window)) return 0;
  const wire::Sources sources = options.window.sources_from({});
  if (sources.memory || sources.nvtx) {
    throw std::runtime_error(
        fmt::format("an attach cannot see {}; start the job with `optap run --paused`",
                    sources.memory ? "allocations" : "NVTX ranges"));
  }
  check_log_file(options.window.log_file, options.window.force);
  guard_standard_descriptors();
  raise_descriptor_limit();

  const std::vector<pid_t> targets = targets_of(options);
  std::optional<collector::Collector> collector;
  in_network_of(options.pid, [&] {
    collector.emplace(
        collector::CollectorOptions{.capture = options.capture.value_or(kDefaultCapture),
                                    .command = collector::command_of(options.pid),
                                    .step_marker = options.window.step_marker,
                                    .sources = sources,
                                    .limits = options.limits,
                                    .has_windows = true,
                                    .starter = wire::Starter::attacher,
                                    .follows_forks = options.children,
                                    .pid = options.pid,
                                    .owner = owner_of(options.pid)});
  });
  const auto attacher = std::make_shared<Attacher>();
  try {
    join(*collector, targets);
    StopSignal stop;
    collector->windows().ask(options.window.request({}), attacher);
    while (!collector->windows().is_idle() && collector->live_processes() > 0) {
      if (!collector->work(stop.descriptor())) continue;
      stop.take();
      attacher->is_interrupted = true;
    }
  } catch (const std::runtime_error& error) {
    attacher->outcome = control::Refusal{error.what()};
  }
  collector->finish({});
  if (const auto* const refusal = std::get_if<control::Refusal>(&attacher->outcome)) {
    collector->store().discard();
    throw std::runtime_error(refusal->reason);
  }
  present(std::get<control::Saved>(attacher->outcome), options.window.log_file);
  return 0;
}

}  // namespace optap::tools
