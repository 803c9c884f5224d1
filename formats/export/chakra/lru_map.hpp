#pragma once

#include <tsl/robin_map.h>

#include <cstddef>
#include <cstdint>
#include <utility>

#include "formats/base/pointer_cache.hpp"

namespace optap::chakra {

/// Maps ids to values. It forgets one only after `capacity` others have been used since.
template <class Value>
class LruMap {
 public:
  explicit LruMap(std::size_t capacity = 125'000) : capacity_(capacity) {}

  /// Returns null if there is none. The pointer lasts until the next call.
  Value* find(std::uint64_t id) {
    if (const auto found = newer_.find(id); found != newer_.end()) return &found.value();
    const auto found = older_.find(id);
    return found != older_.end() ? &put(id, found->second) : nullptr;
  }

  Value& put(std::uint64_t id, Value value) {
    if (newer_.size() >= capacity_) {
      std::swap(newer_, older_);
      newer_.clear();
    }
    return newer_[id] = std::move(value);
  }

 private:
  std::size_t capacity_;
  tsl::robin_map<std::uint64_t, Value, trace::AddressHash> newer_;
  tsl::robin_map<std::uint64_t, Value, trace::AddressHash> older_;
};

}  // namespace optap::chakra
