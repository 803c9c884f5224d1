#include "collector/scan/replay_stats.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <utility>

namespace optap::collector {
namespace {

/// Turns a name of the job's choosing into one that is in no other folder and is no other export's.
std::string harmless_file_name(std::string name) {
  constexpr std::size_t kLongest = 160;
  if (name.size() > kLongest) name.erase(0, name.size() - kLongest);
  std::ranges::replace_if(
      name, [](unsigned char byte) { return std::isalnum(byte) == 0 && byte != '.'; }, '_');
  if (name.starts_with('.')) name.front() = '_';
  const bool is_source = name.ends_with(".py") || name.ends_with(".cpp") || name.ends_with(".h");
  return is_source ? name : name + "_.txt";
}

}  // namespace

void ReplayStats::add(const wire::MetadataRecord& record, bool live) {
  if (const auto* const input = std::get_if<wire::IndexInput>(&record)) {
    ++inputs[std::min<std::uint64_t>(input->outcome, inputs.size() - 1)];
    inputs[wire::IndexInput::lost] += input->dropped_before;
    if (!live && input->outcome == wire::IndexInput::stored) ++uses_[input->content];
  } else if (const auto* const source = std::get_if<wire::GeneratedSource>(&record)) {
    add_file(*source);
  } else if (std::holds_alternative<wire::KernelNode>(record)) {
    ++kernel_nodes;
  }
}

void ReplayStats::add_file(const wire::GeneratedSource& source) {
  if (files.contains(source.number)) return;
  std::string name = harmless_file_name(source.name);
  // A file can be edited and loaded again.
  while (content_by_name_.try_emplace(name, source.content).first->second != source.content)
    name.insert(name.rfind('.'), fmt::format(".{}", source.number));
  files[source.number] = {std::move(name), source.kernel, source.content};
  if (source.content == wire::ContentId{}) ++missing_files;
}

void ReplayStats::check_against(const BlobIndex& contents) {
  missing_files = static_cast<std::uint64_t>(std::ranges::count_if(
      files, [&](const auto& file) { return !contents.has(file.second.content); }));
  for (const auto& [content, uses] : std::exchange(uses_, {})) {
    if (contents.has(content)) continue;
    inputs[wire::IndexInput::stored] -= uses;
    inputs[wire::IndexInput::lost] += uses;
  }
}

}  // namespace optap::collector
