#pragma once

#include <string_view>
#include <unordered_set>

#include "collector/store/run_store.hpp"
#include "formats/capture/codec/varint_io.hpp"
#include "formats/wire/replay.hpp"

namespace optap::collector {

/// Keeps generated sources and index data, each once. They go into packs, since a job can make
/// them faster than a disk makes files.
class BlobStore {
 public:
  explicit BlobStore(RunStore& run) : run_(run) {}

  void add(std::string_view bytes);

  /// This must come before the flush of the records that name the blobs.
  void flush();

 private:
  RunStore& run_;
  std::unordered_set<wire::ContentId, wire::ContentId::Hash> known_;
  capture::ByteWriter pack_;
};

}  // namespace optap::collector
