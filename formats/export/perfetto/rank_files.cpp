#include "formats/export/perfetto/rank_files.hpp"

#include <optional>
#include <utility>

#include "formats/base/text_output.hpp"
#include "formats/trace/ranks.hpp"

namespace optap::perfetto {
namespace {

namespace fs = std::filesystem;

void concatenate(const std::vector<fs::path>& parts, const fs::path& whole) {
  if (parts.size() == 1) return fs::rename(parts[0], whole);
  io::TextOutput out(whole);
  for (const fs::path& part : parts) {
    io::File file = io::File::open_to_read(part);
    for (std::string piece = file.read(1 << 20); !piece.empty(); piece = file.read(1 << 20))
      out << piece;
  }
  out.commit();
  for (const fs::path& part : parts) fs::remove(part);
}

}  // namespace

fs::path part_in(const fs::path& folder, std::uint32_t rank) {
  return folder / (trace::rank_stem(rank) + ".pftrace");
}

fs::path whole_in(const fs::path& folder) {
  return folder / "trace.pftrace";
}

std::vector<fs::path> existing_files(const fs::path& folder, std::uint32_t rank) {
  return io::if_present(part_in(folder, rank));
}

void join(const fs::path& folder, std::span<const std::uint32_t> ranks) {
  std::vector<fs::path> parts;
  for (const std::uint32_t rank : ranks) {
    if (fs::exists(part_in(folder, rank))) parts.push_back(part_in(folder, rank));
  }
  if (!parts.empty()) concatenate(parts, whole_in(folder));
}

void join_if_complete(const fs::path& folder, std::uint32_t world_size,
                      std::chrono::nanoseconds job_start) {
  const auto written = [](const fs::path& file) -> std::optional<std::chrono::nanoseconds> {
    std::error_code absent;
    const fs::file_time_type time = fs::last_write_time(file, absent);
    if (absent) return std::nullopt;
    return fs::file_time_type::clock::to_sys(time).time_since_epoch();
  };
  // It would pass for this job's, should a part never come.
  if (written(whole_in(folder)).value_or(job_start) < job_start) fs::remove(whole_in(folder));

  std::vector<fs::path> parts;
  for (std::uint32_t rank = 0; rank < world_size; ++rank) {
    if (written(parts.emplace_back(part_in(folder, rank))) < job_start) return;
  }
  // Two may find them all at once, but only one can move the first away.
  const io::TemporaryFolder own(folder);
  const fs::path first = std::exchange(parts[0], own.path() / "first");
  std::error_code taken;
  fs::rename(first, parts[0], taken);
  if (!taken) concatenate(parts, whole_in(folder));
}

}  // namespace optap::perfetto
