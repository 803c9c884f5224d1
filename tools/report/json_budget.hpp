/// Fits JSON into the room that it may take in the page.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "formats/base/json_writer.hpp"

namespace optap::report {

/// A name is cut to this many bytes, and then ends in "...".
inline constexpr std::size_t kLongestName = 400;

std::string short_name(std::string_view name);

/// Returns the value as one literal, with no white space and no '<' to end its script element.
text::Json embedded(const text::Json& json);

/// Lowers the count from `most` until `render(count)` takes at most `bytes` in the page.
template <class Render>
text::Json fitted(std::size_t bytes, std::size_t most, const Render& render) {
  for (std::size_t count = most;; count = count * 3 / 4) {
    text::Json json = embedded(render(count));
    if (json.value.size() <= bytes || count == 0) return json;
  }
}

struct Abridged {
  /// It has the form {"value": ..., "cut_strings": N, "cut_lists": {"job.ranks": ITEMS_LEFT_OUT}}.
  text::Json json;
  std::size_t most_items = 0;  ///< No list has more.
};

/// Cuts the ends off long lists and strings until the value takes at most `bytes`.
Abridged abridged(const text::Json& json, std::size_t bytes);

/// Numbers the distinct strings of a part of the page, so that each is written once.
class StringTable {
 public:
  std::size_t number_of(const std::string& name);
  [[nodiscard]] const std::vector<std::string>& list() const { return list_; }

 private:
  std::unordered_map<std::string, std::size_t> numbers_;
  std::vector<std::string> list_;
};

}  // namespace optap::report
