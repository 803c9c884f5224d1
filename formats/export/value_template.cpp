#include "formats/export/value_template.hpp"

#include <array>
#include <bit>
#include <cmath>

namespace optap::text {
namespace {

struct StringOutput {
  std::string text;

  StringOutput& operator<<(std::string_view more) {
    text += more;
    return *this;
  }
  void operator<<(std::integral auto number) { text += std::to_string(number); }
};

template <class Out>
void write_real(Out& out, double value, ValueTemplate::Hole kind) {
  if (kind == ValueTemplate::Hole::signed_real && (std::isnan(value) || !std::signbit(value)))
    out << "+";
  if (std::isfinite(value)) {
    std::array<char, 32> digits{};
    const std::string_view text(digits.data(),
                                std::to_chars(digits.begin(), digits.end(), value).ptr);
    out << text;
    if (text.find_first_of(".e") == std::string_view::npos) out << ".0";
    return;
  }
  const std::string_view quote = kind == ValueTemplate::Hole::json_real ? "\"" : "";
  out << quote << (value < 0 ? "-" : "") << (std::isnan(value) ? "nan" : "inf") << quote;
}

}  // namespace

template <class Out>
void ValueTemplate::fill(Out& out, const trace::Operands& operands) const {
  const std::string_view text = text_;
  std::size_t done = 0;
  for (const Place& hole : holes_) {
    out << text.substr(done, hole.position - done);
    done = hole.position;
    switch (hole.kind) {
      case Hole::integer:
        out << static_cast<std::int64_t>(operands.numbers[hole.index]);
        break;
      case Hole::unsigned_integer:
        out << operands.numbers[hole.index];
        break;
      case Hole::tensor_id:
        out << static_cast<std::uint64_t>(operands.tensors[hole.index].tensor);
        break;
      case Hole::storage_id:
        out << static_cast<std::uint64_t>(operands.tensors[hole.index].storage);
        break;
      default:
        write_real(out, std::bit_cast<double>(operands.numbers[hole.index]), hole.kind);
    }
  }
  out << text.substr(done);
}

void ValueTemplate::write(io::TextBuffer& out, const trace::Operands& operands) const {
  fill(out, operands);
}

std::string ValueTemplate::filled(const trace::Operands& operands) const {
  StringOutput out;
  fill(out, operands);
  return std::move(out.text);
}

void add_extents(ValueTemplate& out, const trace::Value& value,
                 std::optional<trace::Extents> trace::Tensor::* which) {
  const auto* const tensor = std::get_if<trace::Tensor>(&value.is);
  if (const auto* const sequence = std::get_if<trace::Sequence>(&value.is)) {
    add_list(out, sequence->elements,
             [&](const auto& element) { add_extents(out, element, which); });
  } else {
    add_list(out,
             tensor != nullptr ? (tensor->*which).value_or(trace::Extents{}) : trace::Extents{},
             [&](std::int64_t extent) { out << std::to_string(extent); });
  }
}

}  // namespace optap::text
