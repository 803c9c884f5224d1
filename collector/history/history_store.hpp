#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "collector/store/run_store.hpp"
#include "formats/capture/history.hpp"

namespace optap::collector {

/// Writes the history of each process of a run, and keeps all of it within the room that the
/// `RunStore` allows. The `RunHistory` owns it, and uses it on the collector's thread.
///
/// A history is a row of small files, so that thinning it never takes long: that merges two
/// neighbours into one with half their rows, and always those whose rows are the finest.
class HistoryStore {
 public:
  explicit HistoryStore(RunStore& run) : run_(run) {}

  void add(std::uint32_t process, std::int32_t pid, const capture::HistoryRow& row);
  /// Writes what waits, as far as there is room. It never throws.
  void flush();
  /// Deletes the rows of a process whose count has started again.
  void restart(std::uint32_t process);
  void end_process(std::uint32_t process);

  /// Returns how many steps have found no room, or could not be written.
  [[nodiscard]] std::uint64_t unstored_steps() const;

 private:
  using FileId = std::pair<std::uint32_t, std::uint32_t>;  ///< It is the process and a number.

  struct StoredRows {
    std::uint64_t bytes = 0;
    std::uint64_t steps = 0;
    std::uint64_t rows = 0;
    std::uint64_t outliers = 0;  ///< These are known once it has been thinned.
    bool is_open = true;
  };
  using Files = std::map<FileId, StoredRows>;

  struct Writer {
    std::int32_t pid = 0;
    std::vector<capture::HistoryRow> waiting;
    std::uint32_t number = 0;
    std::optional<io::File> file;
    std::unique_ptr<capture::HistoryEncoder> encoder;
  };

  void flush(std::uint32_t process, Writer& writer);
  /// Appends the first of `rows`, and returns how many. With 0 it has failed.
  std::size_t append(std::uint32_t process, Writer& writer,
                     std::span<const capture::HistoryRow> rows);
  void close(std::uint32_t process, Writer& writer);
  [[nodiscard]] std::uint64_t file_limit() const;
  bool make_room(std::uint64_t bytes);
  /// Returns the file that `file` can be merged with, or else itself.
  Files::iterator partner_of(Files::iterator file);
  /// Returns false if no file is left to thin.
  bool thin_finest();
  void rewrite(Files::iterator file, Files::iterator last);
  void remove(Files::iterator file);
  [[nodiscard]] std::filesystem::path path_of(FileId id) const;

  RunStore& run_;
  std::map<std::uint32_t, Writer> writers_;
  Files files_;
  std::uint64_t bytes_ = 0;
  std::uint64_t lost_steps_ = 0;
  /// It rises only if the outliers alone would fill the room.
  trace::Time least_excess_ = capture::kShortestStall;
};

}  // namespace optap::collector
