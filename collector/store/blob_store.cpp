#include "collector/store/blob_store.hpp"

#include "formats/capture/resources.hpp"
#include "formats/wire/sealed_memfd.hpp"

namespace optap::collector {

void BlobStore::add(std::string_view bytes) {
  constexpr std::size_t kFullPack = 1 << 20;
  if (bytes.size() > wire::kMaxContentBytes || !known_.insert(wire::content_id(bytes)).second)
    return;
  if (bytes.size() < kFullPack) {
    pack_.string(bytes);
    if (pack_.size() >= kFullPack) flush();
    return;
  }
  capture::ByteWriter alone;  // `pack_` would keep the memory.
  alone.string(bytes);
  run_.store_resource(alone.view(), capture::kPackSuffix);
}

void BlobStore::flush() {
  if (pack_.size() > 0) run_.store_resource(pack_.view(), capture::kPackSuffix);
  pack_.clear();
}

}  // namespace optap::collector
