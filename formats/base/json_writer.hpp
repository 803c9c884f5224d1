/// JSON for small documents that people may read too.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "formats/base/escape.hpp"

namespace optap::text {

/// Text that is JSON already.
struct Json {
  std::string text;
};

/// Of a number, a string, an optional, a range of any of these, or `Json`.
template <class Value>
std::string json_of(const Value& value) {
  if constexpr (std::is_same_v<Value, Json>) {
    return value.text;
  } else if constexpr (std::is_convertible_v<Value, std::string_view>) {
    return json_string(value);
  } else if constexpr (requires { value.has_value(); }) {
    return value ? json_of(*value) : "null";
  } else if constexpr (std::ranges::range<Value>) {
    std::string items;
    for (const auto& item : value) items.append(items.empty() ? "" : ", ").append(json_of(item));
    return '[' + items + ']';
  } else {
    return fmt::format("{}", value);
  }
}

/// Null in JSON unless it is `present`.
template <class Value>
std::optional<Value> only_if(bool present, const Value& value) {
  return present ? std::optional(value) : std::nullopt;
}

/// `items` on lines of their own, indented, between `open` and `close`.
Json json_block(char open, const std::vector<std::string>& items, char close);

class JsonObject {
 public:
  template <class Value>
  JsonObject& add(std::string_view name, const Value& value) {
    members_.push_back(json_string(name) + ": " + json_of(value));
    return *this;
  }

  [[nodiscard]] Json line() const { return {fmt::format("{{{}}}", fmt::join(members_, ", "))}; }
  [[nodiscard]] Json block() const { return json_block('{', members_, '}'); }

 private:
  std::vector<std::string> members_;
};

/// A list with a line for each item. `render` makes the `JsonObject` of one.
template <class Items, class Render>
Json json_rows(const Items& items, const Render& render) {
  std::vector<std::string> rows;
  rows.reserve(std::size(items));
  for (const auto& item : items) rows.push_back(render(item).line().text);
  return json_block('[', rows, ']');
}

}  // namespace optap::text
