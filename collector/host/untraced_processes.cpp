#include "collector/host/untraced_processes.hpp"

#include <fmt/format.h>

#include <filesystem>
#include <fstream>
#include <set>
#include <string>

#include "formats/wire/handshake.hpp"
#include "formats/wire/seccomp.hpp"

namespace optap::collector {
namespace {

// Going through all of /proc would cost far more, on a machine with many other processes.
void add_children(pid_t pid, std::vector<pid_t>& children) {
  namespace fs = std::filesystem;
  std::error_code has_gone;
  for (fs::directory_iterator thread(fmt::format("/proc/{}/task", pid), has_gone);
       !has_gone && thread != fs::directory_iterator(); thread.increment(has_gone)) {
    std::ifstream list(thread->path() / "children");
    for (pid_t child = 0; list >> child;) children.push_back(child);
  }
}

// The list breaks off if the process ends meanwhile. The stack comes after every library.
bool is_stray(pid_t pid) {
  std::ifstream maps(fmt::format("/proc/{}/maps", pid));
  bool has_torch = false;
  bool is_whole = false;
  for (std::string line; std::getline(maps, line);) {
    if (line.find("/liboptap_preload") != std::string::npos) return false;
    has_torch |= line.find("/libtorch_cpu") != std::string::npos;
    is_whole |= line.ends_with("[stack]");
  }
  return has_torch && is_whole;
}

bool has_given_up(pid_t pid) {
  const std::string sign = fmt::format("{}={}", wire::kSessionVariable, wire::kUntracedSession);
  std::ifstream variables(fmt::format("/proc/{}/environ", pid));
  for (std::string variable; std::getline(variables, variable, '\0');) {
    if (variable.starts_with(sign)) return true;
  }
  return false;
}

}  // namespace

std::vector<std::string> find_untraced_descendants(pid_t root,
                                                   const std::function<bool(pid_t)>& is_traced) {
  std::vector<std::string> strays;
  std::set<pid_t> seen;
  for (std::vector<pid_t> waiting{root}; !waiting.empty();) {
    const pid_t pid = waiting.back();
    waiting.pop_back();
    if (!seen.insert(pid).second) continue;
    const auto add = [&](std::string_view how) {
      strays.push_back(
          fmt::format("process {} runs PyTorch untraced, since it was started {}", pid, how));
    };
    if (!is_traced(pid) && is_stray(pid)) add("without optap's LD_PRELOAD");
    if (has_given_up(pid)) add("under a seccomp filter that forbids calls which optap needs");
    add_children(pid, waiting);
  }
  return strays;
}

}  // namespace optap::collector
