/// JSON for small documents that people may read too.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "formats/base/escape.hpp"

namespace optap::text {

/// Holds a JSON value as a tree, so that it can still be shortened before it is written.
struct Json {
  enum class Kind : std::uint8_t { literal, string, list, object };

  std::string value;  ///< A literal has its JSON here, and a string its bytes.
  Kind kind = Kind::literal;
  bool is_block = false;  ///< Each of its items gets a line of its own.
  std::vector<Json> items;
  std::string name;  ///< Only a member of an object has one.

  /// Compact text has no white space.
  [[nodiscard]] std::string text(bool is_compact = false) const;
};

/// Takes a number, a string, a `Json`, or an optional or a range of any of these. A duration
/// becomes its nanoseconds.
template <class Value>
Json to_json(const Value& value) {
  if constexpr (std::is_same_v<Value, Json>) {
    return value;
  } else if constexpr (std::is_convertible_v<Value, std::string_view>) {
    return {std::string(value), Json::Kind::string};
  } else if constexpr (std::is_same_v<Value, std::chrono::nanoseconds>) {
    return to_json(value.count());
  } else if constexpr (requires { value.has_value(); }) {
    return value ? to_json(*value) : Json{"null"};
  } else if constexpr (std::ranges::range<Value>) {
    Json list{.kind = Json::Kind::list};
    for (const auto& item : value) list.items.push_back(to_json(item));
    return list;
  } else {
    return {fmt::format("{}", value)};
  }
}

/// Returns the text of a value. Exports write many lists of integers, which need no tree.
template <class Value>
std::string json_of(const Value& value) {
  if constexpr (requires { requires std::is_integral_v<std::ranges::range_value_t<Value>>; } &&
                !std::is_convertible_v<Value, std::string_view>) {
    return fmt::format("[{}]", fmt::join(value, ", "));
  } else {
    return to_json(value).text();
  }
}

/// The result is null in JSON unless the value is `present`.
template <class Value>
std::optional<Value> only_if(bool present, const Value& value) {
  return present ? std::optional(value) : std::nullopt;
}

class JsonObject {
 public:
  template <class Value>
  JsonObject& add(std::string_view name, const Value& value) {
    members_.emplace_back(to_json(value)).name = name;
    return *this;
  }

  [[nodiscard]] Json line() const { return {{}, Json::Kind::object, false, members_}; }
  [[nodiscard]] Json block() const { return {{}, Json::Kind::object, true, members_}; }

 private:
  std::vector<Json> members_;
};

/// Makes a list with a line for each item. `render` makes the `JsonObject` or the `Json` of one.
template <class Items, class Render>
Json json_rows(const Items& items, const Render& render) {
  Json list{.kind = Json::Kind::list, .is_block = true};
  list.items.reserve(std::size(items));
  for (const auto& item : items) {
    if constexpr (std::is_same_v<decltype(render(item)), Json>) {
      list.items.push_back(render(item));
    } else {
      list.items.push_back(render(item).line());
    }
  }
  return list;
}

}  // namespace optap::text
