/// A failure with a file is thrown as a std::system_error that names the path.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/wire/unique_fd.hpp"

namespace optap::io {

class File {
 public:
  static File open_to_read(const std::filesystem::path& path);
  /// Fails if the path exists.
  static File create(const std::filesystem::path& path);

  void write(std::string_view bytes);

  /// Returns less than `size` only at the end of the file.
  std::string read(std::size_t size);
  /// Returns how much it has filled, which is all of `bytes` unless the file ends.
  std::size_t read_into(std::span<char> bytes);

  /// Asks the file system to keep `bytes` for later writes. Not every one can.
  void reserve(std::uint64_t bytes);

 private:
  File(const std::filesystem::path& path, int flags, std::string_view verb);

  [[noreturn]] void fail(std::string_view verb) const;

  std::filesystem::path path_;
  wire::UniqueFd descriptor_;
};

/// Makes every later read and write of a `File` throw, on any thread, so that long work unwinds and
/// removes what it has left half done. A signal handler may call it.
void interrupt_files();

/// Makes a folder that only its owner can enter, and removes it with all that it holds.
class TemporaryFolder {
 public:
  explicit TemporaryFolder(
      const std::filesystem::path& within = std::filesystem::temp_directory_path());
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

/// Returns those of the paths where anything stands, even a link that leads nowhere.
std::vector<std::filesystem::path> if_present(const auto&... paths) {
  std::vector<std::filesystem::path> present{std::filesystem::path(paths)...};
  std::erase_if(present, [](const std::filesystem::path& path) {
    std::error_code absent;
    return !std::filesystem::exists(std::filesystem::symlink_status(path, absent));
  });
  return present;
}

/// Makes a folder and those above it, unless they are there.
void make_folders(const std::filesystem::path& path);

}  // namespace optap::io
