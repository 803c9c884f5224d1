/// A trigger and an attach call these once their window is on disk.
#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "formats/control/messages.hpp"

namespace optap::tools {

/// Inserts "_" and `part` before ".pt.trace.json" or ".json", where Kineto puts a pid.
std::filesystem::path log_file_of(const std::filesystem::path& log_file, std::string_view part);

/// Throws, before any window opens, if the Kineto export could not go to `log_file`.
void check_log_file(const std::optional<std::filesystem::path>& log_file, bool force);

/// Prints the window's folder, and writes any `log_file`: one for each rank, if it has ranks.
void present_briefly(const control::Saved& window,
                     const std::optional<std::filesystem::path>& log_file);

/// Also prints what the window holds.
void present(const control::Saved& window, const std::optional<std::filesystem::path>& log_file);

}  // namespace optap::tools
