/// JSON that goes inside the page, and the room that it may take there.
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

/// The same value without white space, and with no '<' that could end its script element.
text::Json embedded(const text::Json& json);

/// `render(count)` for a count, from `most` down, at which it takes at most `bytes` in the page.
template <class Render>
text::Json fitted(std::size_t bytes, std::size_t most, const Render& render) {
  for (std::size_t count = most;; count = count * 3 / 4) {
    text::Json json = embedded(render(count));
    if (json.text.size() <= bytes || count == 0) return json;
  }
}

struct Abridged {
  /// {"value": ..., "cut_strings": N, "cut_lists": {"job.ranks": ITEMS_LEFT_OUT}}
  text::Json json;
  std::size_t most_items = 0;  ///< No list has more.
};

/// Any JSON of ours in at most `bytes`, with the ends of long lists and strings cut off.
Abridged abridged(std::string_view json, std::size_t bytes);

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
