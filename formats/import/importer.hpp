/// Turns the traces that torch writes into captures, which everything else can read.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace optap::imports {

/// It is called with the number of a file's bytes that were read since the last call.
using Progress = std::function<void(std::uint64_t)>;

/// At least one of the two files is there.
struct RankTraces {
  std::uint32_t rank = 0;
  std::optional<std::filesystem::path> kineto;
  std::optional<std::filesystem::path> execution;
};

struct FoundTraces {
  std::vector<RankTraces> ranks;             ///< They are sorted.
  std::vector<std::filesystem::path> files;  ///< Those skipped for a later one count too.
  std::uint64_t bytes = 0;
  std::vector<std::string> warnings;
};

/// `input` is a file, a folder, or files with commas between them. It reads only the start of each
/// file. There are no ranks if `input` is absent, or is a folder with no file named like a trace.
FoundTraces find_traces(const std::filesystem::path& input);

struct ImportedRank {
  std::uint32_t rank = 0;
  std::uint32_t world_size = 0;  ///< It is 0 if the files do not tell.
  std::string host;
  std::chrono::nanoseconds start{};  ///< It counts from 1970.
  std::vector<std::string> warnings;
  std::vector<std::string> truncations;  ///< These of the warnings say that a file is cut off.
};

/// Writes the journal and the segments of one run into `folder`, which it makes.
ImportedRank import_rank(const RankTraces& traces, const std::filesystem::path& folder,
                         const Progress& progress);

}  // namespace optap::imports
