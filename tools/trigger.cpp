#include <fmt/format.h>
#include <poll.h>

#include <stdexcept>

#include "tools/commands.hpp"
#include "tools/console.hpp"
#include "tools/control/jobs.hpp"
#include "tools/control/same_steps.hpp"
#include "tools/control/saved_window.hpp"
#include "tools/control/stop_signal.hpp"

namespace optap::tools {
namespace {

struct Trigger {
  const Job& job;
  std::optional<std::filesystem::path> log_file;
  std::unique_ptr<Conversation> conversation;  ///< Until its last reply.
  control::Reply outcome = control::Refusal{"the job has ended"};
};

/// With "_PID" before ".pt.trace.json" or ".json", where Kineto puts it.
std::filesystem::path with_pid(const std::filesystem::path& file, std::uint64_t pid) {
  std::string path = file.string();
  std::size_t place = path.size();
  for (const std::string_view suffix : {".json", ".pt.trace.json"}) {
    if (path.ends_with(suffix)) place = path.size() - suffix.size();
  }
  return path.insert(place, fmt::format("_{}", pid));
}

control::AskWindow request_for(const Job& job, const WindowOptions& window) {
  const wire::Sources started = wire::parse_sources(job.state.sources);
  const wire::Sources wanted = window.sources_from(started);
  if (wanted.nvtx && !started.nvtx)
    throw std::runtime_error("NVTX takes its tool as the job starts: give --nvtx to `optap run`");
  if (wanted.gpu && !started.gpu)
    say("the job was started with --no-gpu, so it has no GPU tracing");
  control::AskWindow request = window.request(started);
  if (job.activity() == control::Activity::keeping_last) request.when = window.when;
  return request;
}

void wait_for_replies(std::vector<Trigger>& triggers) {
  StopSignal stop;
  const auto is_waiting = [](const Trigger& one) { return one.conversation != nullptr; };
  while (std::ranges::any_of(triggers, is_waiting)) {
    std::vector<pollfd> watched;
    watched.reserve(triggers.size() + 1);
    for (const Trigger& one : triggers)
      watched.push_back({one.conversation ? one.conversation->descriptor() : -1, POLLIN, 0});
    watched.push_back({stop.descriptor(), POLLIN, 0});
    poll(watched.data(), watched.size(), -1);
    if (watched.back().revents != 0) stop.take();

    for (std::size_t index = 0; index < triggers.size(); ++index) {
      Trigger& one = triggers[index];
      if (one.conversation && watched.back().revents != 0) one.conversation->withdraw();
      std::optional<control::Reply> reply =
          watched[index].revents != 0 ? one.conversation->receive() : std::nullopt;
      if (!reply) continue;
      one.outcome = std::move(*reply);
      if (const auto* const news = std::get_if<control::News>(&one.outcome)) say(news->text);
      if (control::is_final(one.outcome)) one.conversation.reset();
    }
  }
}

}  // namespace

int trigger(TriggerOptions options) {
  if (!apply_config(options.window)) return 0;
  const std::vector<Job> jobs =
      options.job.empty() ? all_jobs(false) : find_jobs(options.job, false);
  if (jobs.empty()) throw std::runtime_error("no job of yours runs under optap here");

  WindowOptions& window = options.window;
  if (!options.job.empty() && window.step_marker.empty()) {
    const control::When asked = window.request({}).when;
    if (const control::When agreed = at_same_steps(jobs, asked); agreed != asked)
      window.when = agreed;
  }

  std::vector<Trigger> triggers;
  std::vector<control::AskWindow> requests;
  for (const Job& job : jobs) {
    Trigger& one = triggers.emplace_back(Trigger{job, window.log_file});
    if (one.log_file && jobs.size() > 1) one.log_file = with_pid(*one.log_file, job.state.pid);
    check_log_file(one.log_file, window.force);
    requests.push_back(request_for(job, window));
  }
  for (std::size_t index = 0; index < jobs.size(); ++index)
    triggers[index].conversation = Conversation::start(jobs[index].address, requests[index]);
  wait_for_replies(triggers);

  int status = 0;
  for (Trigger& one : triggers) {
    if (auto* const saved = std::get_if<control::Saved>(&one.outcome)) {
      if (const std::filesystem::path& ours = one.job.address.run_folder; !ours.empty())
        saved->folder = ours / std::filesystem::path(saved->folder).filename();
      present(*saved, one.log_file);
    } else if (const auto* const refusal = std::get_if<control::Refusal>(&one.outcome)) {
      say(jobs.size() > 1 ? fmt::format("job {}: {}", one.job.state.pid, refusal->reason)
                          : refusal->reason);
      status = 1;
    }
  }
  return status;
}

}  // namespace optap::tools
