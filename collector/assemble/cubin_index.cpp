#include "collector/assemble/cubin_index.hpp"

#include <fmt/format.h>
#include <xxhash.h>

#include <utility>

#include "formats/capture/bytes.hpp"
#include "formats/capture/resources.hpp"

namespace optap::collector {
namespace {

std::uint64_t hash_of(std::string_view name) {
  return XXH3_64bits(name.data(), name.size());
}

}  // namespace

void CubinIndex::add(const capture::RunFiles& files, const std::string& name) {
  if (name == capture::kCubinSuffix) {
    has_unseen_ = true;
    return;
  }
  const auto [seen, is_new] = seen_.insert(name);
  const auto file = files.resources.find(name);
  if (!is_new || file == files.resources.end()) return;
  try {
    const std::string bytes = capture::read_resource(file->second);
    bool& has_ptx = whole_[name];
    cubin::Cubin content = cubin::read(bytes);
    has_ptx = !content.ptx.empty();
    for (cubin::Kernel& kernel : content.kernels) {
      const std::uint64_t hash = hash_of(std::exchange(kernel.name, {}));
      by_name_hash_.emplace(hash, Entry{&*seen, std::move(kernel)});
    }
  } catch (const capture::Damage& damage) {
    damage_.push_back(
        fmt::format("{} is damaged: {}", file->second.path.filename().string(), damage.what()));
  } catch (const cubin::Unreadable& cause) {
    unreadable_.push_back(fmt::format("{}: {}", name, cause.what()));
  }
}

std::vector<const CubinIndex::Entry*> CubinIndex::named(std::string_view mangled) const {
  std::vector<const Entry*> entries;
  for (auto [entry, end] = by_name_hash_.equal_range(hash_of(mangled)); entry != end; ++entry) {
    entries.push_back(&entry->second);
  }
  return entries;
}

void CubinIndex::export_all(const capture::RunFiles& files, trace::EventSink& sink) const {
  for (const auto& [name, has_ptx] : whole_) {
    const std::string bytes = capture::read_resource(files.resources.at(name));
    sink.on_resource({name, bytes});
    if (has_ptx)
      sink.on_resource(
          {std::filesystem::path(name).replace_extension(".ptx").string(), cubin::read(bytes).ptx});
  }
}

}  // namespace optap::collector
