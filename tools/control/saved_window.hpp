/// What a trigger and an attach do once their window is on disk.
#pragma once

#include <filesystem>
#include <optional>

#include "formats/control/messages.hpp"

namespace optap::tools {

/// Throws, before any window opens, if the Kineto export could not go to `log_file`.
void check_log_file(const std::optional<std::filesystem::path>& log_file, bool force);

/// Prints the window's folder, says what it holds, and writes any `log_file`.
void present(const control::Saved& window, const std::optional<std::filesystem::path>& log_file);

}  // namespace optap::tools
