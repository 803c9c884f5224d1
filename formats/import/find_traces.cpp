#include <algorithm>
#include <charconv>
#include <map>
#include <set>

#include "formats/import/header.hpp"
#include "formats/import/json_stream.hpp"
#include "formats/import/kineto_reader.hpp"
#include "formats/import/traces.hpp"
#include "formats/text/units.hpp"
#include "formats/wire/rank_list.hpp"

namespace optap::imports {
namespace {

namespace fs = std::filesystem;

/// Ops come this early, unless the trace has been sorted anew.
constexpr std::uint64_t kMostEventsPeeked = 1000;

struct Outline {
  fs::path path;
  TraceKind kind{};
  std::optional<std::uint32_t> rank;
  std::optional<std::int32_t> pid;
};

/// From "rank-3", "rank_3" or "rank3".
std::optional<std::uint32_t> rank_in_name(const std::string& name) {
  constexpr std::string_view kWord = "rank";
  std::size_t at = name.rfind(kWord);
  if (at == std::string::npos) return std::nullopt;
  at += kWord.size();
  if (name[at] == '-' || name[at] == '_') ++at;
  std::uint32_t rank = wire::kMostRanks;
  std::from_chars(name.data() + at, name.data() + name.size(), rank);
  return rank < wire::kMostRanks ? std::optional(rank) : std::nullopt;
}

/// Absent for a file that is no trace, unless it `must_be` one.
std::optional<Outline> outline_of(const fs::path& path, bool must_be) {
  if (fs::is_directory(path))
    throw std::runtime_error(path.string() +
                             " is a folder; give files, or one folder with them all");
  if (!fs::is_regular_file(path)) {
    throw std::runtime_error(
        fmt::format("{} is {}", path.string(),
                    fs::exists(path) ? "not a plain file; save it as one" : "not there"));
  }
  Header header;
  JsonStream stream(path);
  const std::optional<TraceKind> kind = stream.open_list([&](const Field& one) {
    // Any other JSON may have members of the other names.
    if (one.name == "distributedInfo") header.add(one);
    if (one.name == "pid" && one.value->is_number()) header.add_of_execution(one);
  });
  if (!kind && !must_be) return std::nullopt;
  if (!kind) {
    throw std::runtime_error(fmt::format(
        "{} is not a capture or a trace: {}", path.string(),
        stream.is_cut()
            ? "it is empty, or cut off before its first event"
            : R"(give the folder that `optap run -o` wrote, or JSON with a list of "traceEvents" or "nodes")"));
  }
  Outline outline{path, *kind, header.rank ? header.rank : rank_in_name(path.filename().string())};
  if (kind == TraceKind::execution) outline.pid = header.pid;
  const auto peek = [&](const Field& event) {
    if (!outline.pid && event.value->is_object()) outline.pid = host_pid_of(event);
  };
  while (kind == TraceKind::kineto && !outline.pid && stream.items() < kMostEventsPeeked &&
         stream.read_items(peek)) {
  }
  return outline;
}

bool is_named_like_a_trace(const fs::path& path) {
  const fs::path ending = path.extension();
  return !path.filename().string().starts_with('.') &&
         (ending == ".json" || ending == ".gz" || ending == ".zst" || ending == ".zstd");
}

/// In the order of their names. With none in the folder itself, it looks `depth` folders down.
std::vector<fs::path> files_in(const fs::path& folder, int depth) {
  std::vector<fs::path> files;
  std::vector<fs::path> folders;
  std::error_code unreadable;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, unreadable)) {
    if (entry.is_directory(unreadable)) folders.push_back(entry);
    if (entry.is_regular_file(unreadable) && is_named_like_a_trace(entry)) files.push_back(entry);
  }
  if (files.empty() && depth > 0) {
    for (const fs::path& inner : folders)
      std::ranges::copy(files_in(inner, depth - 1), std::back_inserter(files));
  }
  std::ranges::sort(files);
  return files;
}

std::vector<Outline> outlines_of(const fs::path& input, std::vector<std::string>& warnings) {
  std::vector<Outline> outlines;
  const auto add = [&](const fs::path& file, bool must_be) {
    if (auto outline = outline_of(file, must_be)) {
      outlines.push_back(std::move(*outline));
    } else {
      warnings.push_back(
          fmt::format("passed over {}, which is no trace", file.filename().string()));
    }
  };
  std::error_code absent;
  if (fs::is_directory(input, absent)) {
    for (const fs::path& file : files_in(input, 1)) add(file, false);
  } else if (fs::exists(input, absent)) {
    add(input, true);
  } else if (const std::string names = input.string(); names.find(',') != std::string::npos) {
    for (std::size_t from = 0, to = 0; from < names.size(); from = to + 1) {
      to = std::min(names.find(',', from), names.size());
      add(names.substr(from, to - from), true);
    }
  }
  return outlines;
}

/// An execution trace does not tell its rank, but shares its pid with its Kineto trace.
void lend_ranks(std::vector<Outline>& outlines) {
  for (Outline& lone : outlines) {
    if (lone.rank || lone.kind != TraceKind::execution) continue;
    std::set<std::optional<std::uint32_t>> ranks;
    for (const Outline& other : outlines) {
      if (other.kind == TraceKind::kineto && (other.pid == lone.pid || outlines.size() == 2))
        ranks.insert(other.rank);
    }
    if (ranks.size() == 1) lone.rank = *ranks.begin();
  }
}

/// Of several profiles of one process, the last. Those of several processes cannot be told apart.
const Outline& choose(const std::vector<const Outline*>& rivals,
                      std::vector<std::string>& warnings) {
  const Outline& last = *rivals.back();
  for (const Outline* const rival : rivals) {
    if (rival->pid == last.pid || (rival->rank && last.rank)) continue;
    throw std::runtime_error(fmt::format(
        "{} and {} are of two processes, and do not tell their ranks; give one, or name them "
        "rank-N",
        rival->path.string(), last.path.string()));
  }
  if (rivals.size() > 1) {
    warnings.push_back(fmt::format("read {}, and passed over {} of its rank",
                                   last.path.filename().string(),
                                   text::counted(rivals.size() - 1, "other trace")));
  }
  return last;
}

}  // namespace

FoundTraces find_traces(const fs::path& input) {
  FoundTraces found;
  std::vector<Outline> outlines = outlines_of(input, found.warnings);
  lend_ranks(outlines);
  std::map<std::pair<std::uint32_t, TraceKind>, std::vector<const Outline*>> rivals;
  for (const Outline& one : outlines) {
    rivals[{one.rank.value_or(0), one.kind}].push_back(&one);
    found.files.push_back(one.path);
  }
  for (const auto& [place, files] : rivals) {
    const auto [rank, kind] = place;
    if (found.ranks.empty() || found.ranks.back().rank != rank) found.ranks.push_back({rank});
    const fs::path& path = choose(files, found.warnings).path;
    (kind == TraceKind::kineto ? found.ranks.back().kineto : found.ranks.back().execution) = path;
    found.bytes += fs::file_size(path);
  }
  return found;
}

}  // namespace optap::imports
