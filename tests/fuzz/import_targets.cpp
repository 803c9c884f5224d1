#include <fmt/format.h>

#include "formats/base/decompressing_reader.hpp"
#include "formats/base/deflater.hpp"
#include "formats/capture/resources.hpp"
#include "tests/fuzz/target.hpp"
#include "tools/export/exporter.hpp"

namespace optap::fuzz {
namespace {

std::string gzipped(std::string_view bytes) {
  return std::string(io::Deflater(io::Deflater::Wrapper::gzip).finish(bytes));
}

/// Each part is a file of one folder. The target compresses one of kind G with gzip, and one of
/// kind Z with zstd.
void run_import(std::string_view input) {
  const io::TemporaryFolder scratch;
  const fs::path folder = scratch.path() / "traces";
  std::size_t number = 0;
  for (const auto& [kind, bytes] : split(input)) {
    append_file(folder / fmt::format("{}.json", number++), kind == 'G' ? gzipped(bytes)
                                                           : kind == 'Z'
                                                               ? capture::pack_resource(bytes)
                                                               : bytes);
  }
  view_in_every_way(number == 1 ? folder / "0.json" : folder, scratch.path(), Author::optap);
}

/// Keeps the start of a long trace, which then reads as one that a crash has cut off.
std::string start_of(const fs::path& file) {
  return read_file(file).substr(0, 24 << 10);
}

std::vector<std::string> import_seeds(const fs::path& tests) {
  const std::string first = read_file(tests / "fuzz/gpu_trace.json");
  std::string second = first;
  for (const std::string_view word : {"\"rank\": 0", "host0"})
    second[second.find(word) + word.size() - 1] = '1';
  std::vector<std::string> seeds{joined({{'T', first}}), joined({{'G', first}, {'Z', second}})};
  for_each_seed_run(tests, [&](const fs::path& run) {
    const io::TemporaryFolder out;
    tools::export_job(tools::open_job({.capture = run}),
                      {{"kineto", out.path()}, {"et", out.path()}}, {});
    const Part events{'T', start_of(out.path() / "rank-0.pt.trace.json")};
    const Part nodes{'T', start_of(out.path() / "rank-0.json")};
    for (const Parts& files : {Parts{nodes}, Parts{events, nodes}}) seeds.push_back(joined(files));
  });
  return seeds;
}

/// Returns nothing for a refusal.
std::optional<std::string> unpacked(const fs::path& file, std::size_t block_bytes) {
  constexpr std::size_t kEnough = 1 << 20;
  io::DecompressingReader input(file);
  std::string bytes;
  std::string block(block_bytes, '\0');
  try {
    for (std::size_t size = block_bytes; size == block_bytes && bytes.size() < kEnough;)
      bytes.append(block, 0, size = input.read(block));
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
  return bytes.substr(0, kEnough);
}

void run_packed(std::string_view input) {
  const io::TemporaryFolder scratch;
  const fs::path file = scratch.path() / "file";
  append_file(file, input);
  const std::optional<std::string> in_small = unpacked(file, 509);
  const std::optional<std::string> in_large = unpacked(file, 1 << 14);
  require(!in_small || !in_large || in_small == in_large, "the size of a read changes the bytes");
}

std::vector<std::string> packed_seeds(const fs::path& tests) {
  const std::string text = read_file(tests / "fuzz/gpu_trace.json");
  const std::string zstd = capture::pack_resource(text);
  const std::string skipped("\x50\x2a\x4d\x18\1\0\0\0x", 9);
  return {text.substr(0, 600), gzipped(text), gzipped("{") + gzipped("}") + std::string(9, '\0'),
          zstd, skipped + zstd + zstd};
}

}  // namespace

const Target kImport{"import", run_import, import_seeds, Numbers::text};
const Target kPacked{"packed", run_packed, packed_seeds, Numbers::words};

}  // namespace optap::fuzz
