/// These tables are looked up by a `std::string_view`.
#pragma once

#include <tsl/robin_map.h>
#include <xxhash.h>

#include <functional>
#include <string>
#include <string_view>

namespace optap::text {

struct StringHash {
  using is_transparent = void;
  std::size_t operator()(std::string_view bytes) const {
    return XXH3_64bits(bytes.data(), bytes.size());
  }
};

template <class Item>
using StringMap = tsl::robin_map<std::string, Item, StringHash, std::equal_to<>>;

/// Remembers what was made of some bytes, and starts afresh when it is full.
template <class Item>
class StringCache {
 public:
  /// `limit` is for the bytes of its keys.
  explicit StringCache(std::size_t limit) : limit_(limit) {}

  /// The reference lasts until the next call.
  template <class Make>
  const Item& get(std::string_view key, const Make& make) {
    if (const auto found = items_.find(key); found != items_.end()) return found->second;
    if (bytes_ > limit_) {
      items_.clear();
      bytes_ = 0;
    }
    bytes_ += key.size() + sizeof(std::string);
    return items_.emplace(key, make()).first->second;
  }

 private:
  StringMap<Item> items_;
  std::size_t limit_;
  std::size_t bytes_ = 0;
};

}  // namespace optap::text
