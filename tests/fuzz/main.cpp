// One program serves all targets. Beside libFuzzer's options it takes:
//
//   --target=NAME   without it, it lists the names
//   --seeds=TESTS   writes the target's seeds into the current folder, and exits
//   --keep=N        only the first N inputs join the corpus, so coverage steers no later one
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <span>

#include "formats/base/file.hpp"
#include "tests/fuzz/target.hpp"
#include "tools/processor/job/job_loader.hpp"

namespace optap::fuzz {
namespace {

const Target* chosen = nullptr;
std::uint64_t inputs_to_keep = UINT64_MAX;

std::string option(std::span<char*> words, std::string_view name) {
  for (const std::string_view word : words) {
    if (word.starts_with(name)) return std::string(word.substr(name.size()));
  }
  return "";
}

void start(std::span<char*> words) {
  const std::array targets{&kRing,  &kCapture, &kImport,   &kPacked,
                           &kCubin, &kConfig,  &kMessages, &kHandshake};
  const auto* const found = std::ranges::find(targets, option(words, "--target="), &Target::name);
  if (found == targets.end()) {
    for (const Target* const target : targets) fmt::print("{}\n", target->name);
    std::exit(words.size() > 1 ? 2 : 0);
  }
  chosen = *found;
  if (const std::string keep = option(words, "--keep="); !keep.empty())
    inputs_to_keep = std::stoull(keep);
  if (const std::string tests = option(words, "--seeds="); !tests.empty()) {
    std::size_t number = 0;
    for (const std::string& seed : chosen->seeds(tests))
      append_file(fmt::format("./made-{}", number++), seed);
    std::exit(0);
  }
}

}  // namespace

void require(bool holds, std::string_view what) {
  if (holds) return;
  fmt::print(stderr, "finding: {}\n", what);
  std::abort();
}

std::string read_file(const fs::path& path) {
  return io::File::open_to_read(path).read(fs::file_size(path));
}

void append_file(const fs::path& path, std::string_view bytes) {
  io::make_folders(path.parent_path());
  std::ofstream file(path, std::ios::app | std::ios::binary);
  require(!(file << bytes).flush().fail(), "the fuzzer cannot write its own files");
}

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries(fs::directory_iterator(folder), {});
  std::ranges::sort(entries);
  return entries;
}

std::vector<fs::path> stored_runs(const fs::path& tests) {
  std::vector<fs::path> runs;
  for (const fs::path& capture : entries_of(tests / "e2e/captures")) {
    if (capture.filename().string().starts_with("version-"))
      std::ranges::copy(entries_of(capture), std::back_inserter(runs));
  }
  return runs;
}

void for_each_seed_run(const fs::path& tests, const std::function<void(const fs::path&)>& take) {
  for (const fs::path& run : stored_runs(tests)) take(run);
  const tools::Job job = tools::open_job({.capture = tests / "fuzz/gpu_trace.json"});
  take(job.ranks[0].files.journal->path.parent_path());
}

}  // namespace optap::fuzz

// NOLINTBEGIN(readability-identifier-naming): these are libFuzzer's.
extern "C" int LLVMFuzzerInitialize(const int* count, char*** words) {
  optap::fuzz::start({*words, static_cast<std::size_t>(*count)});
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using optap::fuzz::inputs_to_keep;
  optap::fuzz::chosen->run({data, size});
  if (inputs_to_keep == 0) return -1;
  --inputs_to_keep;
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t most,
                                               unsigned seed) {
  return optap::fuzz::mutated({data, size}, optap::fuzz::chosen->numbers, seed).copy(data, most);
}
// NOLINTEND(readability-identifier-naming)
