#include "tools/control/jobs.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <fstream>
#include <set>
#include <stdexcept>
#include <thread>

#include "collector/host.hpp"
#include "formats/capture/folder.hpp"
#include "formats/capture/journal.hpp"
#include "formats/wire/handshake.hpp"
#include "tools/console.hpp"

namespace optap::tools {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr int kAnswerPatienceMs = 5000;
/// A script may trigger a job that it has only just started.
constexpr auto kStartPatience = 1s;

class Refused : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class List>
auto& last_of(List& list) {
  if (list.empty()) throw std::runtime_error("the collector's answer is out of order");
  return list.back();
}

std::optional<Job> ask_state(const std::string& socket, bool with_threads) {
  auto conversation = Conversation::start(socket, control::AskState{with_threads ? 1U : 0U});
  if (!conversation) return std::nullopt;
  Job job{socket};
  for (bool is_over = false; !is_over;) {
    pollfd answer{conversation->descriptor(), POLLIN, 0};
    if (poll(&answer, 1, kAnswerPatienceMs) == 0) {
      throw std::runtime_error(fmt::format("the collector (pid {}) does not answer; is it stopped?",
                                           collector::peer_of(conversation->descriptor()).pid));
    }
    const auto thread = [&]() -> Job::Thread& { return last_of(last_of(job.processes).threads); };
    std::visit(
        trace::Overloaded{
            [&](const control::JobState& state) { job.state = state; },
            [&](const control::ProcessState& process) { job.processes.push_back({process}); },
            [&](const control::ThreadState& one) {
              last_of(job.processes).threads.push_back({one});
            },
            [&](const control::OpState& op) { thread().ops.push_back(op); },
            [&](const control::FrameState& frame) { thread().frames.push_back(frame); },
            [&](const control::Refusal& refusal) { throw Refused(refusal.reason); },
            [&](const auto& /*ends*/) { is_over = true; }},
        conversation->receive());
  }
  return job;
}

/// Root's collector may serve this user too, after an attach.
std::set<std::string> listed_sockets() {
  std::set<std::string> names;
  std::ifstream table("/proc/net/unix");
  const std::string ours = geteuid() == 0 ? "optap-" : fmt::format("optap-{}-", geteuid());
  for (std::string line; std::getline(table, line);) {
    const std::string name = line.substr(line.rfind('@') + 1);
    if ((name.starts_with(ours) || name.starts_with("optap-0-")) &&
        name.ends_with(control::kSocketSuffix))
      names.insert(name);
  }
  return names;
}

std::vector<Job> jobs_of_capture(const fs::path& capture, bool with_threads) {
  std::vector<Job> jobs;
  std::string elsewhere;
  for (const auto& [id, folder] : capture::list_runs(capture)) {
    capture::Journal journal;
    std::error_code absent;
    const fs::path path = folder / capture::kJournalName;
    const std::uint64_t bytes = fs::file_size(path, absent);
    if (!absent) capture::read_journal({path, bytes}, journal);
    if (journal.ended || !journal.started || journal.listening.socket.empty()) continue;
    if (auto job = ask_state(journal.listening.socket, with_threads))
      jobs.push_back(std::move(*job));
    if (journal.started->host != collector::host_name()) elsewhere = journal.started->host;
  }
  if (!jobs.empty()) return jobs;
  throw std::runtime_error(fmt::format(
      "no running job writes to {}{}", capture.string(),
      elsewhere.empty() ? "; `optap ps` lists those that run" : " here; try on " + elsewhere));
}

std::vector<Job> jobs_of_pid(pid_t pid, bool with_threads) {
  struct stat process{};
  if (stat(fmt::format("/proc/{}", pid).c_str(), &process) != 0)
    throw Refused(fmt::format("there is no process {}, and no capture of that name", pid));
  const std::vector<Job> jobs = all_jobs(with_threads);
  // One that has not loaded torch yet is known only by its launcher.
  for (pid_t one = pid; one > 0; one = collector::parent_of(one)) {
    for (const Job& job : jobs) {
      if (job.state.pid == static_cast<std::uint64_t>(one) || (one == pid && job.has_process(pid)))
        return {job};
    }
  }
  if (geteuid() != 0 && process.st_uid != geteuid())
    throw Refused(
        fmt::format("process {} belongs to another user; only its owner or root may do that", pid));
  throw std::runtime_error(
      fmt::format("process {0} is not under optap; try: optap attach {0}", pid));
}

}  // namespace

std::optional<Conversation> Conversation::start(const std::string& socket,
                                                const control::Request& request) {
  wire::Descriptor link = wire::call(socket);
  if (!link && errno == ECONNREFUSED) return std::nullopt;
  if (!link) throw std::system_error(errno, std::generic_category(), "cannot reach the collector");
  if (geteuid() != 0 && !wire::trusted_peer(link.get()))
    throw Refused(std::string(control::kNotYours));
  const std::string bytes = control::encode(request);
  send(link.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  return Conversation(std::move(link));
}

control::Reply Conversation::receive() {
  std::string bytes(control::kMaxMessageBytes, '\0');
  ssize_t size = recv(link_.get(), bytes.data(), bytes.size(), 0);
  // One that refuses without reading the request leaves its reason behind this error.
  if (size < 0 && errno == ECONNRESET) size = recv(link_.get(), bytes.data(), bytes.size(), 0);
  if (size <= 0)
    return control::Refusal{"the collector has died; `optap summary` reads what it stored"};
  bytes.resize(static_cast<std::size_t>(size));
  return control::decode_reply(bytes);
}

void Conversation::withdraw() const {
  shutdown(link_.get(), SHUT_WR);
}

control::Activity Job::activity() const {
  return static_cast<control::Activity>(
      std::min(state.activity, static_cast<std::uint64_t>(control::Activity::keeping_last)));
}

bool Job::has_process(pid_t pid) const {
  return std::ranges::count(processes, static_cast<std::uint64_t>(pid), &Process::pid) > 0;
}

std::vector<Job> all_jobs(bool with_threads) {
  std::vector<Job> jobs;
  for (const std::string& socket : listed_sockets()) {
    try {
      if (auto job = ask_state(socket, with_threads)) jobs.push_back(std::move(*job));
    } catch (const Refused&) {
      continue;
    } catch (const std::runtime_error& error) {
      say(error.what());
    }
  }
  std::ranges::sort(jobs, {}, [](const Job& job) { return job.state.pid; });
  return jobs;
}

std::vector<Job> find_jobs(const std::string& capture_or_pid, bool with_threads) {
  pid_t pid = 0;
  const char* const end = capture_or_pid.data() + capture_or_pid.size();
  std::error_code absent;
  const bool is_pid = std::from_chars(capture_or_pid.data(), end, pid).ptr == end && pid > 0 &&
                      !fs::is_directory(capture_or_pid, absent);
  for (const auto deadline = wire::monotonic_now() + kStartPatience;;
       std::this_thread::sleep_for(20ms)) {
    try {
      return is_pid ? jobs_of_pid(pid, with_threads)
                    : jobs_of_capture(capture_or_pid, with_threads);
    } catch (const Refused&) {
      throw;
    } catch (const std::runtime_error&) {
      if (wire::monotonic_now() > deadline) throw;
    }
  }
}

}  // namespace optap::tools
