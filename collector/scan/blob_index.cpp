#include "collector/scan/blob_index.hpp"

#include <fmt/format.h>

#include "formats/capture/codec/varint_io.hpp"
#include "formats/capture/resources.hpp"
#include "formats/wire/sealed_memfd.hpp"

namespace optap::collector {

std::vector<std::string> BlobIndex::add_packs(const capture::RunFiles& files) {
  std::vector<std::string> damage;
  for (const auto& [name, file] : files.resources) {
    if (!name.ends_with(capture::kPackSuffix)) continue;
    try {
      const std::string pack = capture::read_resource(file);
      packs_.push_back(file);
      for (capture::ByteReader in(pack); !in.empty();) {
        const std::string bytes = in.string();
        const std::size_t offset = pack.size() - in.rest().size() - bytes.size();
        locations_.try_emplace(wire::content_id(bytes), packs_.size() - 1, offset, bytes.size());
      }
    } catch (const capture::CorruptionError& cause) {
      damage.push_back(
          fmt::format("{} is damaged: {}", file.path.filename().string(), cause.what()));
    }
  }
  return damage;
}

std::optional<std::string_view> BlobIndex::read(const wire::ContentId& id) const {
  const auto found = locations_.find(id);
  if (found == locations_.end()) return std::nullopt;
  const Location& location = found->second;
  if (open_pack_ != location.pack) {
    open_bytes_ = capture::read_resource(packs_[location.pack]);
    open_pack_ = location.pack;
  }
  return std::string_view(open_bytes_).substr(location.offset, location.size);
}

}  // namespace optap::collector
