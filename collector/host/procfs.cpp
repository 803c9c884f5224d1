#include "collector/host/procfs.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <sys/utsname.h>

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <sstream>
#include <vector>

namespace optap::collector {
namespace {

struct ProcessStatus {
  bool ended = false;
  std::uint64_t started = 0;
  pid_t parent = 0;
};

std::optional<ProcessStatus> read_status(pid_t pid) {
  const std::string line = proc_file(pid, "stat");
  // The name, in brackets, may hold anything. The fields after it are the third onwards.
  std::istringstream rest(line.substr(line.rfind(')') + 1));
  const std::vector<std::string> fields{std::istream_iterator<std::string>(rest), {}};
  constexpr std::size_t kState = 0;
  constexpr std::size_t kParent = 1;
  constexpr std::size_t kThreads = 17;
  constexpr std::size_t kStarted = 19;
  if (fields.size() <= kStarted) return std::nullopt;
  // A main thread that has exited shows as a zombie while the others run on.
  const bool ended = (fields[kState] == "Z" || fields[kState] == "X") &&
                     fields[kThreads].size() == 1 && fields[kThreads] <= "1";
  return ProcessStatus{ended, std::strtoull(fields[kStarted].c_str(), nullptr, 10),
                       std::stoi(fields[kParent])};
}

}  // namespace

std::string host_name() {
  utsname names{};
  uname(&names);
  return names.nodename;
}

capture::ClockSample sample_clock(wire::TickSource source) {
  const auto [ticks, now] =
      wire::read_together(source, [] { return wire::monotonic_now().count(); });
  return {ticks, std::chrono::nanoseconds(now)};
}

std::chrono::nanoseconds unix_offset() {
  const auto [monotonic, since_1970] = wire::read_together(wire::TickSource::monotonic, [] {
    return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
  });
  return std::chrono::nanoseconds(since_1970 - monotonic.count);
}

std::optional<std::string> why_no_nvidia_driver() {
  void* const driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
  if (driver == nullptr) return fmt::format("there is no NVIDIA driver ({})", dlerror());
  dlclose(driver);
  return std::nullopt;
}

std::string proc_file(pid_t pid, std::string_view name) {
  std::ostringstream text;
  text << std::ifstream(fmt::format("/proc/{}/{}", pid, name)).rdbuf();
  return std::move(text).str();
}

std::vector<std::string> command_of(pid_t pid) {
  std::istringstream file(proc_file(pid, "cmdline"));
  std::vector<std::string> words;
  for (std::string word; std::getline(file, word, '\0');) words.push_back(word);
  return words;
}

pid_t parent_of(pid_t pid) {
  return read_status(pid).value_or(ProcessStatus{}).parent;
}

ucred peer_of(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
}

ProcessWatch::ProcessWatch(pid_t pid) : pid_(pid) {
  if (const auto status = read_status(pid)) started_ = status->started;
}

bool ProcessWatch::is_alive() const {
  const auto status = read_status(pid_);
  // Signal 0 only asks. It serves where /proc is hidden.
  if (!status) return pid_ > 0 && kill(pid_, 0) == 0;
  return !status->ended && (!started_ || status->started == started_);
}

}  // namespace optap::collector
