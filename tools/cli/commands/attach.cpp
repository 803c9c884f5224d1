/// This process is itself the window's collector, so nothing is left running afterwards.
#include <fmt/format.h>

#include <cerrno>
#include <cstring>
#include <stdexcept>

#include "collector/host/procfs.hpp"
#include "formats/base/units.hpp"
#include "tools/attach/inject.hpp"
#include "tools/cli/commands.hpp"
#include "tools/control/discovery.hpp"
#include "tools/control/saved_window.hpp"
#include "tools/launch/process_setup.hpp"
#include "tools/launch/spawn.hpp"
#include "tools/terminal/console.hpp"
#include "tools/terminal/interruption.hpp"

namespace optap::tools {
namespace {

constexpr std::chrono::seconds kJoinTimeout{10};

struct Attacher final : collector::Client {
  void reply(control::Reply reply) override {
    if (const auto* const status = std::get_if<control::StatusReply>(&reply))
      return say(status->text);
    outcome = std::move(reply);
  }
  [[nodiscard]] bool has_withdrawn() const override { return is_interrupted; }

  control::Reply outcome;
  bool is_interrupted = false;
};

/// Also returns true if the maps cannot be read, so that the attach itself reports the cause.
bool may_have_mapped(pid_t pid, std::initializer_list<std::string_view> files) {
  const std::string maps = proc_file(pid, "maps");
  return maps.empty() || std::ranges::any_of(files, [&](std::string_view file) {
           return maps.find(file) != std::string::npos;
         });
}

bool may_have_work(pid_t pid) {
  return may_have_mapped(pid, {"/libtorch_cpu", "/libcuda.so"});
}

std::vector<pid_t> targets_of(const AttachOptions& options) {
  std::vector<pid_t> children = collector::descendants_of(options.pid);
  std::erase_if(children,
                [](pid_t pid) { return pid == getpid() || !ProcStatus(pid).is_process_alive(); });
  std::vector<pid_t> targets{options.pid};
  if (options.children) targets.insert(targets.end(), children.begin(), children.end());
  std::erase_if(targets, [](pid_t pid) { return pid == getpid() || !may_have_work(pid); });
  if (!targets.empty()) return targets;
  const bool children_have = std::ranges::any_of(children, may_have_work);
  throw std::runtime_error(fmt::format("process {} has loaded neither PyTorch nor CUDA{}",
                                       options.pid,
                                       children_have ? "; for its children, give --children" : ""));
}

/// Removes the processes that are already traced from `targets`, and returns them.
std::vector<pid_t> take_out_traced(std::vector<pid_t>& targets) {
  const auto may_be_traced = [](pid_t pid) { return may_have_mapped(pid, {"/memfd:optap-"}); };
  if (std::ranges::none_of(targets, may_be_traced)) return {};
  const std::vector<RunningJob> jobs = all_jobs(false);
  std::vector<pid_t> traced;
  for (const pid_t pid : targets) {
    if (std::ranges::any_of(jobs, [&](const RunningJob& job) { return job.has_process(pid); }))
      traced.push_back(pid);
  }
  std::erase_if(targets, [&](pid_t pid) { return std::ranges::count(traced, pid) > 0; });
  return traced;
}

/// Returns how many loaded the library. If one of several refuses, it is only reported.
std::size_t inject_all(const std::vector<pid_t>& targets, const wire::Session& session) {
  std::size_t count = 0;
  for (const pid_t pid : targets) {
    try {
      const Injection injection = inject(pid, find_preload(), wire::format_session(session));
      if (injection.result == ESHUTDOWN) refuse_attach(pid, "it is exiting");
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
  const std::chrono::nanoseconds deadline = wire::monotonic_now() + kJoinTimeout;
  const auto is_there = [](pid_t pid) { return !threads_of(pid).empty(); };
  while (collector.joined_processes() < count && wire::monotonic_now() < deadline &&
         std::ranges::any_of(targets, is_there)) {
    collector.work(-1);
  }
  if (collector.joined_processes() == 0) {
    throw std::runtime_error(
        "the process loaded optap's library but does not answer: it is stopped, has ended, or is "
        "being traced by another optap");
  }
  if (collector.joined_processes() < count)
    say(text::counted(count - collector.joined_processes(), "process") + " did not answer");
}

int trigger_instead(pid_t pid, AttachOptions options) {
  say(fmt::format("process {} runs under optap already, so this is a trigger{}", pid,
                  options.capture ? ", and the window goes to its job's capture" : ""));
  return trigger({std::to_string(pid), std::move(options.window)});
}

}  // namespace

int attach(AttachOptions options) {
  std::vector<pid_t> targets = targets_of(options);
  const std::vector<pid_t> traced = take_out_traced(targets);
  if (targets.empty()) return trigger_instead(traced.front(), std::move(options));
  for (const pid_t pid : traced)
    say(fmt::format("process {0} runs under optap already; to record it, run: optap trigger {0}",
                    pid));
  if (!apply_config(options.window)) return 0;
  const wire::TraceConfig sources = options.window.sources_from({});
  for (const wire::SourceInfo& source : wire::kSources) {
    if (source.can_attach || !sources.has(source)) continue;
    throw std::runtime_error(fmt::format(
        "an attach cannot see {}; start the job with `optap run --paused`", source.records));
  }
  check_log_file(options.window.log_file, options.window.force);
  guard_standard_descriptors();
  raise_descriptor_limit();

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
