/// Takes fields out of parsed JSON. A null counts as absent.
#pragma once

#include <fmt/format.h>
#include <simdjson.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <optional>
#include <stdexcept>
#include <string_view>

namespace optap::imports {

namespace dom = simdjson::dom;

/// This is thrown for valid JSON that no trace holds. `JsonStream` adds the position.
class BadValue : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Holds a value that may be absent, and its name for messages. Left alone, GCC calls simdjson's
/// smallest functions instead of inlining them, which is why some of these are flattened.
struct Field {
  std::string_view name;
  std::optional<dom::element> value;

  explicit operator bool() const { return value.has_value(); }
  /// Falls back on the name that a field used to have.
  [[nodiscard]] Field or_else(const Field& other) const { return value ? *this : other; }

  [[nodiscard]] const Field& required() const {
    if (!value) reject("there");
    return *this;
  }

  [[noreturn, gnu::noinline]] void reject(std::string_view wanted) const {
    if (!value) throw BadValue(fmt::format("\"{}\" is missing", name));
    throw BadValue(fmt::format("\"{}\" is not {}", name, wanted));
  }

  template <class Type>
  [[nodiscard]] Type as(std::string_view wanted) const {
    Type result{};
    if (required().value->get(result) != simdjson::SUCCESS) reject(wanted);
    return result;
  }

  [[nodiscard, gnu::flatten]] std::string_view text() const {
    return value ? as<std::string_view>("a string") : std::string_view();
  }
  [[nodiscard]] dom::array list() const { return as<dom::array>("a list"); }
  [[nodiscard, gnu::flatten]] double real() const { return as<double>("a number"); }

  /// One that needs all 64 bits wraps around.
  [[nodiscard, gnu::flatten]] std::int64_t integer(std::int64_t fallback = 0) const {
    if (!value) return fallback;
    if (value->is_int64()) return value->get_int64().value_unsafe();
    if (value->is_uint64()) return static_cast<std::int64_t>(value->get_uint64().value_unsafe());
    const auto number = as<double>("a whole number");
    if (number != std::floor(number) || std::abs(number) > 0x1p53) reject("a whole number");
    return static_cast<std::int64_t>(number);
  }

  /// Kineto writes "none" as -1, or as the same 32 bits.
  [[nodiscard]] std::uint32_t id(std::uint32_t fallback = 0) const {
    return static_cast<std::uint32_t>(integer(fallback));
  }

  /// Returns the named members of an object, in one pass. All are absent if the object is.
  template <std::size_t... Sizes>
  [[nodiscard, gnu::flatten]] std::array<Field, sizeof...(Sizes)> pick(
      const char (&... names)[Sizes]) const {
    std::array<Field, sizeof...(Sizes)> fields{Field{{names, Sizes - 1}, std::nullopt}...};
    if (!value) return fields;
    for (const dom::key_value_pair member : as<dom::object>("an object")) {
      std::size_t index = 0;
      const bool is_wanted = (((member.key.size() == Sizes - 1 &&
                                std::memcmp(member.key.data(), names, Sizes - 1) == 0) ||
                               (++index, false)) ||
                              ...);
      if (is_wanted && !member.value.is_null()) fields[index].value = member.value;
    }
    return fields;
  }
};

/// Walks a list beside others. It gives absent fields after the end, and for an absent list.
class Items {
 public:
  explicit Items(const Field& list) : name_(list.name) {
    if (!list) return;
    const dom::array items = list.list();
    range_ = {items.begin(), items.end()};
  }

  Field next() {
    if (!range_ || range_->first == range_->second) return {name_, std::nullopt};
    return {name_, *range_->first++};
  }

 private:
  std::string_view name_;
  std::optional<std::pair<dom::array::iterator, dom::array::iterator>> range_;
};

}  // namespace optap::imports
