#include "collector/run_store.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <system_error>

#include "formats/capture/folder.hpp"
#include "formats/capture/resources.hpp"
#include "formats/text/units.hpp"
#include "formats/wire/parcel.hpp"

namespace optap::collector {
namespace {

namespace fs = std::filesystem;

/// Kept for the journal's later entries, both on the disk and under the size cap, so that a
/// capture can still say why it stopped.
constexpr std::uint64_t kJournalReserve = 8 << 10;

// The tasks of a launcher start so close together that two may do so in one microsecond.
fs::path make_run_folder(const fs::path& capture, const capture::RunStarted& start) {
  io::make_folders(capture);
  const std::string name = capture::run_folder_name(capture::run_id(start.unix_time), start.host);
  fs::path folder = fs::absolute(capture) / name;
  std::error_code error;
  for (int use = 2; !fs::create_directory(folder, error); ++use) {
    if (error) throw std::system_error(error, "cannot make the folder " + folder.string());
    folder.replace_filename(fmt::format("{}.{}", name, use));
  }
  return folder;
}

}  // namespace

RunStore::RunStore(const fs::path& capture, const capture::RunStarted& start, DiskLimits limits)
    : folder_(make_run_folder(capture, start)), limits_(limits) {
  if (limits.keep_last) recent_.emplace(*limits.keep_last);
  const std::string opening =
      capture::file_header(capture::FileKind::journal) + capture::journal_frame(start);
  try {
    journal_file_ = io::File::create(folder_ / capture::kJournalName);
    journal_file_->reserve(opening.size() + kJournalReserve);
    journal_file_->write(opening);
  } catch (const std::system_error&) {
    discard();
    throw;
  }
  journal_.add(start);
  bytes_ = opening.size();
}

bool RunStore::append(OpenSegment& segment, const capture::ProcessWriter::Piece& piece) {
  if (journal_.stopped) return false;
  if (recent_) {
    const std::uint64_t wanted = bytes_ + piece.bytes.size() + kJournalReserve;
    bytes_ -= recent_->evict(wanted - std::min(wanted, limits_.max_bytes));
  }
  std::optional<std::string> trouble = objection(piece.bytes.size());
  if (!trouble) {
    try {
      const fs::path path = (segment.window ? window_folder(*segment.window) : folder_) /
                            capture::segment_name(segment.process, piece.segment);
      if (!segment.file || segment.number != piece.segment) {
        segment.number = piece.segment;
        segment.file = io::File::create(path);
      }
      segment.file->write(piece.bytes);
      bytes_ += piece.bytes.size();
      if (recent_) recent_->add(path, piece);
      if (piece.is_last) segment.file.reset();
    } catch (const std::system_error& error) {
      trouble = "the capture could not be written: " + error.code().message();
    }
  }
  if (trouble) note(capture::StoringStopped{*trouble});
  return !trouble;
}

fs::path RunStore::window_folder(std::uint32_t window) const {
  return folder_ / capture::window_folder_name(window);
}

void RunStore::open_window(const capture::WindowOpened& window) {
  std::error_code shown_by_its_first_segment;
  fs::create_directory(window_folder(window.number), shown_by_its_first_segment);
  note(window);
}

// A link costs nothing now, but holds its bytes once the flight recorder has let them go.
std::optional<std::string> RunStore::save_recent(const capture::WindowOpened& window) {
  bytes_ -= recent_->evict(0);
  if (auto trouble = journal_.stopped ? journal_.stopped : objection(recent_->bytes()))
    return trouble;
  const fs::path folder = window_folder(window.number);
  std::error_code error;
  fs::create_directory(folder, error);
  for (const RecentSegments::Segment& segment : recent_->all()) {
    const fs::path copy = folder / segment.path.filename();
    if (!error) fs::create_hard_link(segment.path, copy, error);
    if (error) fs::copy_file(segment.path, copy, error);
    if (!error) continue;
    std::string trouble = error.message();
    fs::remove_all(folder, error);
    return trouble;
  }
  bytes_ += recent_->bytes();
  note(window);
  note(capture::WindowClosed{window.number});
  return std::nullopt;
}

void RunStore::keep(std::string_view bytes, std::string_view suffix) {
  const fs::path path =
      folder_ / capture::kResourceFolder /
      fmt::format("{}{}{}", wire::content_name(bytes), suffix, capture::kPackedSuffix);
  std::error_code ignored;
  if (journal_.stopped || fs::exists(path, ignored)) return;
  const std::string packed = capture::pack_resource(bytes);
  // Half of the cap stays for the records, which matter more.
  if (resource_bytes_ + packed.size() > limits_.max_bytes / 2 || objection(packed.size())) return;
  try {
    io::make_folders(path.parent_path());
    io::File::create(path).write(packed);
    bytes_ += packed.size();
    resource_bytes_ += packed.size();
  } catch (const std::system_error&) {
    fs::remove(path, ignored);
  }
}

void RunStore::note(const capture::JournalEntry& entry) {
  journal_.add(entry);
  if (!journal_file_) return;
  try {
    const std::string frame = capture::journal_frame(entry);
    journal_file_->write(frame);
    bytes_ += frame.size();
  } catch (const std::system_error&) {
    journal_file_.reset();
  }
}

void RunStore::discard() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

std::optional<std::string> RunStore::objection(std::uint64_t bytes) const {
  if (bytes_ + bytes + kJournalReserve > limits_.max_bytes) {
    return fmt::format("the capture reached its size cap of {} (--max-size)",
                       text::byte_size(limits_.max_bytes));
  }
  return disk_objection(bytes);
}

std::optional<std::string> RunStore::disk_objection(std::uint64_t bytes) const {
  std::error_code error;
  const fs::space_info disk = fs::space(folder_, error);
  if (error || disk.capacity == 0) return std::nullopt;  // Some network file systems cannot say.
  const std::uint64_t reserve =
      limits_.min_free_bytes.value_or(std::min<std::uint64_t>(1 << 30, disk.capacity / 20));
  if (reserve == 0 || (disk.available >= bytes && disk.available - bytes >= reserve))
    return std::nullopt;
  return fmt::format("the disk is nearly full: {} of it is kept free (--min-free)",
                     text::byte_size(reserve));
}

}  // namespace optap::collector
