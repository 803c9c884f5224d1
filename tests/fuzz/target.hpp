#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/capture/process_reader.hpp"
#include "tests/fuzz/parts.hpp"

namespace optap::fuzz {

namespace fs = std::filesystem;

/// Says how a target's inputs hold their numbers.
enum class Numbers : std::uint8_t { varints, words, text };

struct Target {
  std::string_view name;
  /// A crash, an exception or a call of `require` that fails is a finding.
  void (*run)(std::string_view input);
  /// These come beside the files in `seeds/NAME`. `tests` is the folder of that name.
  std::vector<std::string> (*seeds)(const fs::path& tests);
  Numbers numbers;
};

extern const Target kRing, kCapture, kImport, kPacked, kCubin, kConfig, kMessages, kHandshake;

void require(bool holds, std::string_view what);

/// Changes one part of an input, or its order of parts, or else the whole.
std::string mutated(std::string_view input, Numbers numbers, unsigned seed);

std::string read_file(const fs::path& path);
/// Appends, and makes the file and its folder if need be.
void append_file(const fs::path& path, std::string_view bytes);
/// Returns them sorted.
std::vector<fs::path> entries_of(const fs::path& folder);
/// Returns the folder of each run of each stored capture.
std::vector<fs::path> stored_runs(const fs::path& tests);
/// Calls `take` with those, and with the run that `gpu_trace.json` is imported as.
void for_each_seed_run(const fs::path& tests, const std::function<void(const fs::path&)>& take);

enum class Author : bool { anyone, optap };

/// Exports an input in every format into `scratch`, summarises it and reports on it. What opens
/// must give all of these, as valid JSON or as text that is safe on a terminal. A capture that
/// `optap` itself wrote, as for an import, must read without damage.
void view_in_every_way(const std::filesystem::path& input, const std::filesystem::path& scratch,
                       Author author);

inline constexpr std::size_t kRings = 4;

/// Returns the records that a job would have written for a stored process, each a part whose kind
/// is the digit of its ring. Stored rings would go stale with each change of their layout.
Parts ring_records_of(const capture::ProcessFiles& process);

}  // namespace optap::fuzz
