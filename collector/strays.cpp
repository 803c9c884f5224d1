#include "collector/strays.hpp"

#include <fmt/format.h>

#include <filesystem>
#include <fstream>
#include <set>
#include <string>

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

}  // namespace

std::vector<pid_t> strays_under(pid_t root, const std::function<bool(pid_t)>& is_traced) {
  std::vector<pid_t> strays;
  std::set<pid_t> seen;
  for (std::vector<pid_t> waiting{root}; !waiting.empty();) {
    const pid_t pid = waiting.back();
    waiting.pop_back();
    if (!seen.insert(pid).second) continue;
    if (!is_traced(pid) && is_stray(pid)) strays.push_back(pid);
    add_children(pid, waiting);
  }
  return strays;
}

}  // namespace optap::collector
