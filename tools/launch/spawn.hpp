#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <system_error>
#include <vector>

#include "formats/wire/handshake.hpp"
#include "tools/launch/signal_relay.hpp"

namespace optap::tools {

/// The library that goes into the job, or an error that says where it should be.
std::filesystem::path find_preload();

struct Variable {
  const char* name = nullptr;
  std::string value;
};

/// What the loader must be told to load `preload`, added to what our own environment tells it.
std::vector<Variable> preload_variables(const std::filesystem::path& preload);

/// Sets the variables that have every process started from now on traced. If this
/// process is itself part of a traced job, it tells that job's collector.
void export_session(const std::filesystem::path& preload, const wire::Session& session);

/// Names the preload in one of the variables through which NVIDIA's libraries load a tool. If
/// another tool is named there, leaves it and returns a sentence that says so.
std::optional<std::string> inject_through(const char* variable,
                                          const std::filesystem::path& preload);

/// The command could not be run at all.
class CannotStart : public std::system_error {
 public:
  using std::system_error::system_error;
};

/// Puts the command in this process's place, or throws `CannotStart`.
[[noreturn]] void become_job(std::vector<std::string> command);

/// Returns once the child has become the command.
pid_t start_job(std::vector<std::string> command, const SignalRelay& relay);

}  // namespace optap::tools
