#include "collector/host/untraced_processes.hpp"

#include <fmt/format.h>

#include "collector/host/procfs.hpp"
#include "formats/wire/handshake.hpp"
#include "formats/wire/seccomp.hpp"

namespace optap::collector {
namespace {

// The maps break off if the process ends meanwhile, but the stack comes after every library.
bool has_torch_without_preload(pid_t pid) {
  const std::string maps = proc_file(pid, "maps");
  const auto has = [&](std::string_view text) { return maps.find(text) != std::string::npos; };
  return has("/libtorch_cpu") && has("[stack]\n") && !has("/liboptap_preload");
}

bool is_marked_untraced(pid_t pid) {
  const std::string mark = fmt::format("{}={}", wire::kSessionVariable, wire::kUntracedSession);
  return ('\0' + proc_file(pid, "environ")).find('\0' + mark) != std::string::npos;
}

}  // namespace

std::vector<std::string> find_untraced_descendants(pid_t root,
                                                   const std::function<bool(pid_t)>& is_traced) {
  std::vector<std::string> messages;
  // Going through all of /proc would keep the collector from the rings for too long.
  if (!kernel_lists_children()) return messages;
  for (const pid_t pid : descendants_of(root)) {
    const auto add = [&](std::string_view how) {
      messages.push_back(
          fmt::format("process {} runs PyTorch untraced, since it was started {}", pid, how));
    };
    if (!is_traced(pid) && has_torch_without_preload(pid)) add("without optap's LD_PRELOAD");
    if (is_marked_untraced(pid)) add("under a seccomp filter that forbids calls which optap needs");
  }
  return messages;
}

}  // namespace optap::collector
