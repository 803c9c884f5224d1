/// These functions read from a job's files how it was built.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace optap::tools {

struct TorchBuild {
  std::string release;  ///< It is empty if torch's headers are not installed.
  std::optional<bool> has_old_strings;
  bool has_cuda = false;
};

/// `library` is its libtorch_cpu.so.
TorchBuild read_torch_build(const std::filesystem::path& library);

/// An obstacle keeps a preloaded library from a program's torch.
enum class PreloadObstacle : std::uint8_t { none, static_program, static_torch, changes_user };

/// `program` is looked for on the path, as the first word of a command is.
PreloadObstacle find_obstacle(const std::string& program);

}  // namespace optap::tools
