#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

#include "formats/base/file.hpp"

namespace optap::io {

/// Reads a plain, gzip or zstd file, whatever its name.
class DecompressingReader {
 public:
  class Codec;

  explicit DecompressingReader(const std::filesystem::path& path);
  DecompressingReader(const DecompressingReader&) = delete;
  DecompressingReader& operator=(const DecompressingReader&) = delete;
  ~DecompressingReader();

  /// Fills less than `out` only at the end. A file that was cut short just ends early. It throws
  /// for one that is damaged, or that unpacks to far more than any trace would.
  std::size_t read(std::span<char> out);

  /// Counts the bytes of the file, before decompression.
  [[nodiscard]] std::uint64_t bytes_read() const { return bytes_read_; }

 private:
  std::filesystem::path path_;
  File file_;
  std::string input_;
  std::span<char> unread_;
  std::uint64_t bytes_read_;
  std::uint64_t bytes_decompressed_ = 0;
  std::unique_ptr<Codec> codec_;  ///< It is null for a plain file.
};

}  // namespace optap::io
