#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "collector/recent_segments.hpp"
#include "formats/capture/journal.hpp"
#include "formats/capture/process_writer.hpp"
#include "formats/io/file.hpp"

namespace optap::collector {

struct DiskLimits {
  std::uint64_t max_bytes = std::uint64_t{4} << 30;
  /// By default 1 GiB, or a twentieth of a small file system.
  std::optional<std::uint64_t> min_free_bytes;
  std::optional<KeepLast> keep_last;  ///< Makes the run a flight recorder.
};

/// The folder of one run, and the guard over the disk that holds it.
class RunStore {
 public:
  /// The segment that one process is appending to.
  struct OpenSegment {
    std::uint32_t process = 0;
    std::uint32_t number = 0;
    std::optional<io::File> file;
    std::optional<std::uint32_t> window;  ///< Absent in a run without windows.
  };

  /// Makes the folder and starts the journal, or throws.
  RunStore(const std::filesystem::path& capture, const capture::RunStarted& start,
           DiskLimits limits);

  /// Stores the piece, unless storing has stopped or this piece stops it. Never throws.
  bool append(OpenSegment& segment, const capture::ProcessWriter::Piece& piece);

  /// Makes its folder. Never throws.
  void open_window(const capture::WindowOpened& window);

  /// Keeps what the flight recorder holds as a window of its own. Returns why it could not.
  std::optional<std::string> save_recent(const capture::WindowOpened& window);

  /// Stores a file under the name of its content, once. One that does not fit is left out, and
  /// stops nothing.
  void keep(std::string_view bytes, std::string_view suffix);

  /// Never throws: there is nowhere left to say that the journal cannot be written.
  void note(const capture::JournalEntry& entry);

  /// Why `bytes` more may not be written to this disk.
  [[nodiscard]] std::optional<std::string> disk_objection(std::uint64_t bytes) const;

  /// Removes the folder of a run whose job never started.
  void discard();

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }
  [[nodiscard]] std::filesystem::path window_folder(std::uint32_t window) const;
  /// Absent unless the run is a flight recorder.
  [[nodiscard]] const std::optional<RecentSegments>& recent() const { return recent_; }
  [[nodiscard]] const capture::Journal& journal() const { return journal_; }
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
  [[nodiscard]] std::uint64_t max_bytes() const { return limits_.max_bytes; }

 private:
  /// Why `bytes` more may not be stored.
  [[nodiscard]] std::optional<std::string> objection(std::uint64_t bytes) const;

  std::filesystem::path folder_;
  DiskLimits limits_;
  std::optional<io::File> journal_file_;
  capture::Journal journal_;
  std::optional<RecentSegments> recent_;
  std::uint64_t bytes_ = 0;
  std::uint64_t resource_bytes_ = 0;
};

}  // namespace optap::collector
