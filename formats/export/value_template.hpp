#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/base/text_output.hpp"
#include "formats/trace/events.hpp"

namespace optap::exports {

/// Says how a language spells lists of values.
struct Notation {
  std::string_view quote, comma, yes, no;
};
inline constexpr Notation kJson{"\"", ",", "true", "false"};
inline constexpr Notation kPython{"'", ", ", "True", "False"};

/// Holds text that is the same for every op of one signature, with holes for the numbers and ids
/// that differ. A writer builds it once and caches it, so that an op costs little more than a copy.
class ValueTemplate {
 public:
  enum class Hole : std::uint8_t {
    integer,
    unsigned_integer,
    real,         ///< It is written as `write_real` does.
    plain_real,   ///< It stands inside a string, and so never has quotes.
    signed_real,  ///< It is a `plain_real` that has its sign even when that is +.
    tensor_id,
    storage_id,
  };

  explicit ValueTemplate(const Notation& notation = kJson) : notation_(&notation) {}

  ValueTemplate& operator<<(std::string_view text) {
    text_ += text;
    return *this;
  }

  void add_bool(bool value) { text_ += value ? notation_->yes : notation_->no; }
  void add_string(std::string_view bytes);
  ValueTemplate& add_comma() { return *this << notation_->comma; }

  /// `index` counts the op's numbers, or its tensors for the two ids.
  void add_hole(Hole kind, std::size_t index) { holes_.push_back({text_.size(), index, kind}); }

  /// Adds the hole for a number that is not complex. `real` is the hole that a double gets.
  void add_number(trace::Number::Kind kind, std::size_t index, Hole real) {
    if (kind == trace::Number::Kind::real) return add_hole(real, index);
    add_hole(kind == trace::Number::Kind::integer ? Hole::integer : Hole::unsigned_integer, index);
  }

  /// Calls `add(item)` for each item, with commas between and brackets around.
  template <class Items, class Add>
  void add_list(const Items& items, const Add& add, std::string_view comma = {}) {
    text_ += '[';
    std::string_view before;
    for (const auto& item : items) {
      text_ += std::exchange(before, comma.empty() ? notation_->comma : comma);
      add(item);
    }
    text_ += ']';
  }

  /// Adds the sizes or strides of a tensor, or those of each element of a sequence. Any other value
  /// gets an empty list.
  void add_extents(const trace::Value& value, std::optional<trace::Extents> trace::Tensor::* which);

  void write(io::TextBuffer& out, const trace::Operands& operands) const;
  /// Returns the text without its holes.
  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  struct Slot {
    std::size_t position;
    std::size_t index;
    Hole kind;
  };

  const Notation* notation_;
  std::string text_;
  std::vector<Slot> holes_;
};

/// Writes a double with a point or an exponent, or else "inf", "-inf" or "nan" between `quote`s.
void write_real(io::TextBuffer& out, double value, std::string_view quote = kJson.quote);

/// Writes any bytes as a JSON string. It allocates nothing for plain ASCII.
void write_json_string(io::TextBuffer& out, std::string_view bytes);

}  // namespace optap::exports
