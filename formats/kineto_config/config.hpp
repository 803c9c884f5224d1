/// Reads Kineto's on-demand configuration: `KEY=value` lines with `#` comments.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace optap::kineto {

inline constexpr std::size_t max_config_bytes = 64 << 10;

/// Says what a file asks for. A key is absent if it is left out or has Kineto's "off".
struct Config {
  std::optional<bool> enabled, shapes, stacks, modules, memory;
  /// It says whether ACTIVITY_TYPES lists any category of the GPU's, and any of the host's.
  std::optional<bool> gpu, host;
  std::optional<std::chrono::milliseconds> duration, warm_up;
  /// It counts from 1970.
  std::optional<std::chrono::milliseconds> start_time;
  std::optional<std::uint64_t> iterations, warm_up_iterations, start_iteration, round_up;
  std::optional<std::string> log_file;
  /// Each names its line, and is safe on a terminal.
  std::vector<std::string> warnings;
};

/// Throws std::runtime_error that names the line. Of two lines for one setting, the later holds.
Config parse_config(std::string_view text);

/// Errors and warnings also name the file, which may be a pipe.
Config read_config(const std::filesystem::path& path);

}  // namespace optap::kineto
