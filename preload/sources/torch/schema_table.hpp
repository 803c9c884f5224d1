#pragma once

#include <tsl/robin_map.h>

#include <cstdint>

#include "preload/base/address_hash.hpp"
#include "preload/sources/torch/abi/api.hpp"
#include "preload/transport/ring_writer.hpp"

namespace optap::preload {

/// A few operators need more than their record as they begin.
enum class SchemaKind : std::uint8_t { plain, takes_group, scaler_update };

struct KnownSchema {
  /// It is zero for torch's built-in operators. Others can be unregistered, and their address
  /// reused.
  std::uint64_t fingerprint = 0;
  std::uint32_t number : 30 = 0;
  SchemaKind kind : 2 = SchemaKind::plain;
  std::uint16_t inputs = 0;
  std::uint16_t outputs = 0;
};

/// Holds the schemas that one thread has defined in its ring. A schema enters only once its
/// definition is written, so no op can refer to one that was dropped.
class SchemaTable {
 public:
  /// Returns null if the schema has yet to be defined.
  [[nodiscard]] const KnownSchema* find(SchemaView schema) const {
    const auto found = known_.find(schema.address());
    if (found == known_.end()) [[unlikely]] {
      return nullptr;
    }
    const KnownSchema& known = found->second;
    return known.fingerprint == 0 || known.fingerprint == fingerprint(schema) ? &known : nullptr;
  }

  /// Returns null if the ring had no room.
  const KnownSchema* define(const TorchApi& api, const Layout& layout, RecordView op,
                            RingWriter& ring);

 private:
  struct AddressHash {
    std::size_t operator()(const std::byte* address) const { return address_hash<32>(address); }
  };

  static std::uint64_t fingerprint(SchemaView schema);

  tsl::robin_map<const std::byte*, KnownSchema, AddressHash> known_;
  std::uint32_t defined_ = 0;
};

}  // namespace optap::preload
