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

/// Returns the path of the preload library, or throws an error that says where it should be.
std::filesystem::path find_preload();

struct Variable {
  const char* name = nullptr;
  std::string value;
};

/// Returns the variables that make the loader load `preload`, added to our own values of them.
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

/// Replaces this process with the command, or throws `CannotStart`.
[[noreturn]] void exec_job(std::vector<std::string> command);

/// Returns once the child has become the command.
pid_t start_job(std::vector<std::string> command, const SignalRelay& relay);

}  // namespace optap::tools
