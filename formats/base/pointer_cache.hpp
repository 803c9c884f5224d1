#pragma once

#include <tsl/robin_map.h>

#include <cstddef>
#include <cstdint>
#include <memory>

#include "formats/trace/stacks.hpp"
#include "formats/trace/values.hpp"

namespace optap::trace {

/// Spreads addresses, whose low bits are all alike, over a table.
struct AddressHash {
  std::size_t operator()(std::uint64_t address) const {
    return address * 0x9e3779b97f4a7c15U >> 32;
  }
  std::size_t operator()(const void* address) const {
    return (*this)(reinterpret_cast<std::uintptr_t>(address));
  }
};

/// Remembers something about each shared call, signature or the like. It holds on to the key,
/// so an address is never mistaken for an earlier object's.
template <class Key, class MetadataRecord>
class PointerCache {
 public:
  /// It starts afresh when its keys weigh `limit` together.
  explicit PointerCache(std::size_t limit = 1 << 17) : limit_(limit) {}

  /// The reference lasts until the next call.
  template <class Make>
  MetadataRecord& get(const std::shared_ptr<const Key>& key, const Make& make) {
    auto found = notes_.find(key.get());
    if (found == notes_.end()) [[unlikely]] {
      if (weight_ >= limit_) {
        notes_.clear();
        weight_ = 0;
      }
      weight_ += weight_of(*key);
      found = notes_.emplace(key.get(), Entry{key, make()}).first;
    }
    return found.value().note;
  }

  /// Null if there is none.
  [[nodiscard]] const MetadataRecord* find(const Key* key) const {
    const auto found = notes_.find(key);
    return found != notes_.end() ? &found->second.note : nullptr;
  }

  [[nodiscard]] std::size_t size() const { return notes_.size(); }

 private:
  static std::size_t weight_of(const auto& named) {
    return 1 + (named.name.size() / sizeof(Value));
  }
  static std::size_t weight_of(const Frame& /*frame*/) { return 1; }
  static std::size_t weight_of(const Signature& signature) { return signature.weight(); }
  static std::size_t weight_of(const Call& call) {
    return weight_of(*call.op) + call.inputs.weight();
  }

  struct Entry {
    std::shared_ptr<const Key> key;
    MetadataRecord note;
  };

  tsl::robin_map<const Key*, Entry, AddressHash> notes_;
  std::size_t limit_;
  std::size_t weight_ = 0;
};

}  // namespace optap::trace
