#include "formats/export/et/resources.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <map>
#include <mutex>

#include "formats/base/text_output.hpp"

namespace optap::et {
namespace {

namespace fs = std::filesystem;

bool is_named_by_content(const fs::path& file) {
  const std::string stem = file.stem().string();
  return stem.size() == 32 && stem.find_first_not_of("0123456789abcdef") == std::string::npos &&
         (file.extension() == ".cubin" || file.extension() == ".ptx");
}

void write_whole(const fs::path& path, std::string_view bytes) {
  io::TextOutput out(path);
  out << bytes;
  out.commit();
}

}  // namespace

void write_file(const fs::path& path, std::string_view bytes) {
  if (!is_named_by_content(path)) return write_whole(path, bytes);
  // Each rank has a folder, a writer and perhaps a thread of its own.
  static std::mutex mutex;
  static std::map<fs::path, fs::path> first_copies;
  const std::scoped_lock lock(mutex);
  fs::path& first = first_copies[path.parent_path().parent_path() / path.filename()];
  if (!first.empty() && first != path) {
    unlink(path.c_str());
    if (link(first.c_str(), path.c_str()) == 0) return;
  }
  write_whole(path, bytes);
  first = path;
}

std::string kernel_table_text(const std::vector<trace::KernelRow>& rows) {
  return text::JsonObject()
             .add("kernels", text::json_rows(rows, trace::kernel_json))
             .block()
             .text() +
         '\n';
}

bool is_our_resource(const std::filesystem::path& file) {
  return file.filename() == kKernelTable || wire::is_inductors(file.filename().string()) ||
         (file.stem().string().starts_with("nid_") && file.extension() == ".dat") ||
         is_named_by_content(file);
}

std::string tensor_range_text(const trace::ReplayFacts& facts) {
  std::string text;
  for (const wire::IndexInput& input : facts.index_inputs) {
    if (!input.has_range()) continue;
    const auto number = [&](std::uint64_t bits) {
      return input.is_unsigned != 0 ? fmt::to_string(bits)
                                    : fmt::to_string(static_cast<std::int64_t>(bits));
    };
    text += fmt::format(R"({}"{}":[{},{}])", text.empty() ? '{' : ',', input.input,
                        number(input.least), number(input.greatest));
  }
  return text.empty() ? text : text + '}';
}

void IndexFiles::write(const std::filesystem::path& folder, const trace::Op& op,
                       const trace::ContentReader& read) {
  for (const wire::IndexInput& input : op.replay->index_inputs) {
    if (input.outcome != wire::IndexInput::stored) continue;
    const std::filesystem::path path =
        folder / fmt::format("nid_{}_tid_{}.dat", static_cast<std::uint64_t>(op.id), input.input);
    // A file can have only so many links, and on some file systems none.
    std::string& same = written_[input.content];
    if (!same.empty() && link(same.c_str(), path.c_str()) == 0) continue;
    if (const std::optional<std::string_view> values = read(input.content)) {
      io::File::create(path).write(*values);
      same = path.string();
    }
  }
}

}  // namespace optap::et
