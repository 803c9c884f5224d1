#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "formats/capture/directory_layout.hpp"
#include "formats/wire/replay.hpp"

namespace optap::collector {

/// Finds each generated source and each tensor's values in the packs of a run.
class BlobIndex {
 public:
  /// Reads them all once. Returns a sentence for each that is damaged.
  std::vector<std::string> add_packs(const capture::RunFiles& files);

  [[nodiscard]] bool has(const wire::ContentId& id) const { return locations_.contains(id); }

  /// The bytes are valid until the next call.
  [[nodiscard]] std::optional<std::string_view> read(const wire::ContentId& id) const;

 private:
  struct Location {
    std::size_t pack = 0;
    std::size_t offset = 0;
    std::size_t size = 0;
  };

  std::vector<capture::StoredFile> packs_;
  std::unordered_map<wire::ContentId, Location, wire::ContentId::Hash> locations_;
  // Contents are mostly asked for in the order in which they were stored.
  mutable std::optional<std::size_t> open_pack_;
  mutable std::string open_bytes_;
};

}  // namespace optap::collector
