#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/base/text_output.hpp"
#include "formats/trace/events.hpp"

namespace optap::text {

/// Text that is the same for every op of one signature, with holes for what is not.
class ValueTemplate {
 public:
  enum class Hole : std::uint8_t {
    integer,
    unsigned_integer,
    json_real,    ///< Always with a point or an exponent; "inf", "-inf" and "nan" in quotes.
    plain_real,   ///< The same without the quotes, for use inside a string.
    signed_real,  ///< As `plain_real`, with its sign even when that is +.
    tensor_id,
    storage_id,
  };

  ValueTemplate& operator<<(std::string_view text) {
    text_ += text;
    return *this;
  }

  /// `index` counts the op's numbers, or its tensors for the two ids.
  void add_hole(Hole kind, std::size_t index) { holes_.push_back({text_.size(), index, kind}); }

  /// For one number that is not complex. `real` is the hole that a double gets.
  void add_number(trace::Number::Kind kind, std::size_t index, Hole real) {
    if (kind == trace::Number::Kind::real) return add_hole(real, index);
    add_hole(kind == trace::Number::Kind::integer ? Hole::integer : Hole::unsigned_integer, index);
  }

  void write(io::TextBuffer& out, const trace::Operands& operands) const;
  [[nodiscard]] std::string filled(const trace::Operands& operands) const;

 private:
  template <class Out>
  void fill(Out& out, const trace::Operands& operands) const;

  struct Place {
    std::size_t position;
    std::size_t index;
    Hole kind;
  };

  std::string text_;
  std::vector<Place> holes_;
};

/// Calls `add(item)` for each item, with commas between and brackets around.
template <class Out, class Items, class Add>
void add_list(Out& out, const Items& items, const Add& add, std::string_view comma = ",") {
  out << "[";
  std::string_view before;
  for (const auto& item : items) {
    out << std::exchange(before, comma);
    add(item);
  }
  out << "]";
}

/// A JSON list of the sizes or strides of a tensor, or of those of each element of a sequence.
/// Anything else has an empty one.
void add_extents(ValueTemplate& out, const trace::Value& value,
                 std::optional<trace::Extents> trace::Tensor::* which);

}  // namespace optap::text
