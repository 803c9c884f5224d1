#include "collector/scan/cubin_index.hpp"

#include <fmt/format.h>
#include <xxhash.h>

#include <mutex>
#include <tuple>
#include <utility>

#include "formats/capture/codec/varint_io.hpp"
#include "formats/capture/resources.hpp"

namespace optap::collector {
namespace {

std::uint64_t hash_of(std::string_view name) {
  return XXH3_64bits(name.data(), name.size());
}

/// Lists kernels by the hashes of their names, which they no longer hold.
using Kernels = std::vector<std::pair<std::uint64_t, cubin::Kernel>>;

/// The ranks of a host share their cubins, so each file is unpacked once for all of them.
Kernels kernels_in(const capture::StoredFile& file) {
  using Key = std::tuple<std::filesystem::path, std::uint64_t, std::filesystem::file_time_type>;
  static std::mutex mutex;
  static std::map<Key, Kernels> known;
  std::error_code ignored;
  Key key(file.path, file.bytes, std::filesystem::last_write_time(file.path, ignored));
  const std::scoped_lock lock(mutex);
  if (const auto found = known.find(key); found != known.end()) return found->second;

  Kernels kernels;
  cubin::Cubin content = cubin::read(capture::read_resource(file));
  for (cubin::Kernel& kernel : content.kernels) {
    const std::uint64_t hash = hash_of(std::exchange(kernel.name, {}));
    kernels.emplace_back(hash, std::move(kernel));
  }
  return known[std::move(key)] = std::move(kernels);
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
    const Kernels kernels = kernels_in(file->second);
    whole_[name] = true;
    for (const auto& [hash, kernel] : kernels) by_name_hash_.emplace(hash, Entry{&*seen, kernel});
  } catch (const capture::CorruptionError& damage) {
    damage_.push_back(
        fmt::format("{} is damaged: {}", file->second.path.filename().string(), damage.what()));
  } catch (const cubin::Unreadable& cause) {
    whole_[name] = false;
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

void CubinIndex::mark_matched(const std::vector<const Entry*>& candidates) const {
  has_unmatched_kernel_ |= candidates.empty();
  for (const Entry* entry : candidates) matched_.insert(*entry->cubin);
}

void CubinIndex::export_all(const capture::RunFiles& files, trace::EventSink& sink) const {
  for (const auto& [name, is_readable] : whole_) {
    if (is_readable ? !matched_.contains(name) : !has_unmatched_kernel_) continue;
    const std::string bytes = capture::read_resource(files.resources.at(name));
    sink.on_resource({name, bytes});
    if (const std::string ptx = is_readable ? cubin::read(bytes).ptx : ""; !ptx.empty())
      sink.on_resource({std::filesystem::path(name).replace_extension(".ptx").string(), ptx});
  }
}

}  // namespace optap::collector
