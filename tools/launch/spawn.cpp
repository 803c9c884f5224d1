#include "tools/launch/spawn.hpp"

#include <fmt/format.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <sstream>

#include "formats/wire/install_paths.hpp"
#include "tools/launch/process_setup.hpp"

namespace optap::tools {
namespace {

namespace fs = std::filesystem;

// Ours goes last: a sanitizer's runtime insists on being first.
Variable with_entry(const char* name, const std::string& entry) {
  const char* const old = std::getenv(name);
  return {name, old == nullptr || *old == '\0' ? entry : fmt::format("{}:{}", old, entry)};
}

void export_variable(const Variable& variable) {
  setenv(variable.name, variable.value.c_str(), 1);
}

/// This also matches the library of another installation.
bool is_preload(const fs::path& library) {
  return library.filename() == fs::path(wire::kPreloadPart).filename();
}

// Two copies of the library in one process would each record every op.
void leave_outer_session() {
  const char* const outer = std::getenv(wire::kSessionVariable);
  const char* const libraries = std::getenv("LD_PRELOAD");
  if (outer == nullptr || libraries == nullptr) return;
  if (const auto session = wire::parse_session(outer))
    wire::send_hello(*session, {.payload_kind = wire::PayloadKind::inner_launcher}, {});

  std::string entries = libraries;
  std::ranges::replace(entries, ':', ' ');
  std::istringstream list(entries);
  unsetenv("LD_PRELOAD");
  for (std::string entry; list >> entry;) {
    if (!is_preload(entry)) export_variable(with_entry("LD_PRELOAD", entry));
  }
}

/// If the exec fails, this returns its errno.
int execute(std::vector<std::string>& command) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  execvp(words[0], words.data());
  return errno;
}

}  // namespace

fs::path find_preload() {
  const fs::path library =
      wire::path_of_part(wire::kPreloadPart, fs::read_symlink("/proc/self/exe").native());
  if (!fs::exists(library)) {
    throw std::runtime_error(
        fmt::format("{} is missing; build or install optap again", library.string()));
  }
  if (library.string().find_first_of(":;$") != std::string::npos) {
    throw std::runtime_error(fmt::format(
        "{} cannot be preloaded; move optap to a path without ':', ';' or '$'", library.string()));
  }
  return library;
}

std::vector<Variable> preload_variables(const fs::path& preload) {
  if (preload.native().find(' ') == std::string::npos) return {with_entry("LD_PRELOAD", preload)};
  // A space divides the entries of LD_PRELOAD, but not those of the search path.
  return {with_entry("LD_LIBRARY_PATH", preload.parent_path()),
          with_entry("LD_PRELOAD", preload.filename())};
}

void export_session(const fs::path& preload, const wire::Session& session) {
  leave_outer_session();
  for (const Variable& variable : preload_variables(preload)) export_variable(variable);
  setenv(wire::kSessionVariable, wire::format_session(session).c_str(), 1);
}

std::optional<std::string> inject_through(const char* variable, const fs::path& preload) {
  const char* const other = std::getenv(variable);
  if (other != nullptr && *other != '\0' && !is_preload(other)) {
    return fmt::format("{} names another tool, {}", variable, other);
  }
  setenv(variable, preload.c_str(), 1);
  return std::nullopt;
}

void exec_job(std::vector<std::string> command) {
  const int error = execute(command);
  throw CannotStart(error, std::generic_category(), "cannot run " + command[0]);
}

pid_t start_job(std::vector<std::string> command, const SignalRelay& relay) {
  auto [ours, theirs] = make_socket_pair();
  const pid_t launcher = getpid();
  const pid_t job = fork_or_throw();
  if (job == 0) {
    die_with(launcher);
    relay.restore();
    const int error = execute(command);
    send(theirs.get(), &error, sizeof error, MSG_NOSIGNAL);
    _exit(1);
  }
  theirs = {};
  int error = 0;
  if (recv(ours.get(), &error, sizeof error, 0) <= 0) return job;
  waitpid(job, nullptr, 0);
  throw CannotStart(error, std::generic_category(), "cannot run " + command[0]);
}

}  // namespace optap::tools
