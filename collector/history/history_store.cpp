#include "collector/history/history_store.hpp"

#include <algorithm>
#include <system_error>

#include "formats/capture/directory_layout.hpp"

namespace optap::collector {
namespace {

/// Rows that find no room wait in memory, and are thinned there beyond this many.
constexpr std::size_t kMostWaitingRows = 1 << 16;
/// With a frame of its own, a row takes at most this much.
constexpr std::uint64_t kBytesOfRow = 32;

}  // namespace

void HistoryStore::add(std::uint32_t process, std::int32_t pid, const capture::HistoryRow& row) {
  Writer& writer = writers_[process];
  writer.pid = pid;
  writer.waiting.push_back(row);
}

void HistoryStore::restart(std::uint32_t process) {
  writers_.erase(process);
  for (auto file = files_.lower_bound({process, 0});
       file != files_.end() && file->first.first == process;)
    remove(file++);
}

void HistoryStore::flush() {
  for (auto& [process, writer] : writers_) flush(process, writer);
}

void HistoryStore::flush(std::uint32_t process, Writer& writer) {
  std::vector<capture::HistoryRow>& waiting = writer.waiting;
  std::span<const capture::HistoryRow> rest = waiting;
  while (const std::size_t count = rest.empty() ? 0 : append(process, writer, rest))
    rest = rest.subspan(count);
  waiting.erase(waiting.begin(), waiting.end() - std::ssize(rest));
  for (trace::Time least = least_excess_; waiting.size() > kMostWaitingRows; least *= 2) {
    // Rows with holes between them cannot be merged.
    if (capture::thin(waiting, kMostWaitingRows / 2, least) > 0) continue;
    for (; waiting.size() > kMostWaitingRows / 2; waiting.pop_back())
      lost_steps_ += waiting.back().count;
  }
}

std::size_t HistoryStore::append(std::uint32_t process, Writer& writer,
                                 std::span<const capture::HistoryRow> rows) {
  if (run_.journal().stopped) return 0;
  const FileId id(process, writer.number);
  const std::uint64_t size = writer.file ? files_[id].bytes : 0;
  if (!writer.file) writer.encoder = std::make_unique<capture::HistoryEncoder>();
  std::string bytes = writer.file ? "" : capture::history_header(writer.pid);
  const std::uint64_t limit = file_limit();
  std::size_t count = 0;
  do {
    writer.encoder->add(rows[count++]);
  } while (count < rows.size() && size + writer.encoder->pending_bytes() < limit);
  bytes += writer.encoder->take_frame();

  // The encoder has gone on, so after a failure the rows start a new file.
  if (!make_room(bytes.size())) {
    close(process, writer);
    return 0;
  }
  try {
    if (!writer.file) {
      io::make_folders(path_of(id).parent_path());
      writer.file = io::File::create(path_of(id));
    }
    writer.file->write(bytes);
  } catch (const std::system_error&) {
    std::error_code ignored;
    if (size > 0) std::filesystem::resize_file(path_of(id), size, ignored);
    if (size == 0) std::filesystem::remove(path_of(id), ignored);
    run_.release(bytes.size());
    close(process, writer);
    return 0;
  }
  StoredRows& stored = files_[id];
  stored.bytes += bytes.size();
  stored.rows += count;
  for (const capture::HistoryRow& row : rows.first(count)) stored.steps += row.count;
  bytes_ += bytes.size();
  if (stored.bytes >= limit) close(process, writer);
  return count;
}

void HistoryStore::close(std::uint32_t process, Writer& writer) {
  if (const auto file = files_.find({process, writer.number}); file != files_.end()) {
    file->second.is_open = false;
    ++writer.number;
  }
  writer.file.reset();
}

void HistoryStore::end_process(std::uint32_t process) {
  auto ended = writers_.find(process);
  if (ended == writers_.end()) return;
  flush(process, ended->second);
  close(process, ended->second);
  for (const capture::HistoryRow& row : ended->second.waiting) lost_steps_ += row.count;
  writers_.erase(ended);
}

std::uint64_t HistoryStore::unstored_steps() const {
  std::uint64_t steps = lost_steps_;
  for (const auto& [process, writer] : writers_) {
    for (const capture::HistoryRow& row : writer.waiting) steps += row.count;
  }
  return steps;
}

// The open files cannot be thinned, so together they stay a small part of the room.
std::uint64_t HistoryStore::file_limit() const {
  return std::clamp<std::uint64_t>(run_.room_for_history(bytes_) / (16 * writers_.size()), 256,
                                   128 << 10);
}

bool HistoryStore::make_room(std::uint64_t bytes) {
  constexpr int kMostRounds = 16;
  const auto fits = [&] { return bytes_ + bytes <= run_.room_for_history(bytes_); };
  // If others have filled the disk, a coarser history would gain next to nothing.
  if (bytes_ / 2 > run_.room_for_history(bytes_)) return false;
  for (int round = 0; round < kMostRounds && !fits() && thin_finest(); ++round) {
  }
  return fits() && run_.claim(bytes);
}

HistoryStore::Files::iterator HistoryStore::partner_of(Files::iterator file) {
  const auto next = std::next(file);
  return next != files_.end() && next->first.first == file->first.first && !next->second.is_open
             ? next
             : file;
}

bool HistoryStore::thin_finest() {
  constexpr std::uint64_t kFewestRows = 16;
  auto finest = files_.end();
  double least_stride = 0;
  std::uint64_t outliers = 0;
  for (auto file = files_.begin(); file != files_.end(); ++file) {
    outliers += file->second.outliers;
    if (file->second.is_open) continue;
    StoredRows both = file->second;
    const auto partner = partner_of(file);
    if (partner != file) {
      both.steps += partner->second.steps;
      both.rows += partner->second.rows;
      both.outliers += partner->second.outliers;
    }
    // An outlier keeps its own row, and cuts another in two.
    const std::uint64_t others = both.rows - std::min(both.rows, 2 * both.outliers);
    if (partner == file && others < std::max(kFewestRows, both.rows / 4)) continue;
    const double stride = static_cast<double>(both.steps) / static_cast<double>(others + 1);
    if (finest == files_.end() || stride < least_stride * 0.9)
      std::tie(finest, least_stride) = std::pair(file, stride);
  }

  if (outliers * kBytesOfRow > run_.room_for_history(bytes_) / 4 * 3) {
    least_excess_ += least_excess_ / 4;
    for (auto& [id, file] : files_) file.outliers -= (file.outliers + 3) / 4;
  } else if (finest == files_.end()) {
    // Only the first rows of very many processes are left, so those of the oldest go.
    const auto ended = std::ranges::find_if(
        files_, [this](const auto& file) { return !writers_.contains(file.first.first); });
    if (ended == files_.end()) return false;
    lost_steps_ += ended->second.steps;
    remove(ended);
  }
  if (finest != files_.end()) rewrite(finest, partner_of(finest));
  return true;
}

// The first file is replaced before the second goes, so a kill leaves some rows twice and none out.
void HistoryStore::rewrite(Files::iterator file, Files::iterator last) {
  capture::ProcessFiles inputs;
  for (const Files::iterator& one : {file, last})
    inputs[one->first.second] = {path_of(one->first), one->second.bytes};
  std::vector<capture::HistoryRow> rows;
  StoredRows thinned{.is_open = false};
  std::string bytes;
  try {
    const capture::HistoryReading reading =
        capture::read_history(inputs, [&](const capture::HistoryRow& row) { rows.push_back(row); });
    bytes = capture::history_header(reading.pid);
  } catch (const std::runtime_error&) {
    // Somebody has removed one of them.
    for (const Files::iterator& one : {file, last}) {
      if (std::error_code absent; !std::filesystem::exists(path_of(one->first), absent))
        return remove(one);
    }
    return;
  }
  thinned.outliers = capture::thin(rows, rows.size() / 2, least_excess_);
  thinned.rows = rows.size();
  capture::HistoryEncoder encoder;
  for (const capture::HistoryRow& row : rows) {
    encoder.add(row);
    thinned.steps += row.count;
  }
  bytes += encoder.take_frame();
  thinned.bytes = bytes.size();
  if (!run_.replace_file(path_of(file->first), bytes, file->second.bytes)) return;
  bytes_ += thinned.bytes - file->second.bytes;
  file->second = thinned;
  if (last != file) remove(last);
}

void HistoryStore::remove(Files::iterator file) {
  run_.remove_file(path_of(file->first), file->second.bytes);
  bytes_ -= file->second.bytes;
  files_.erase(file);
}

std::filesystem::path HistoryStore::path_of(FileId id) const {
  return run_.folder() / capture::kHistoryFolder / capture::history_name(id.first, id.second);
}

}  // namespace optap::collector
