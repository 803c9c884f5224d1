#include "formats/export/value_template.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "formats/base/escape.hpp"

namespace optap::exports {

void write_real(io::TextBuffer& out, double value, std::string_view quote) {
  if (!std::isfinite(value)) {
    out << quote << (value < 0 ? "-" : "") << (std::isnan(value) ? "nan" : "inf") << quote;
    return;
  }
  std::array<char, 32> digits{};
  const std::string_view text(digits.data(),
                              std::to_chars(digits.begin(), digits.end(), value).ptr);
  out << text;
  if (text.find_first_of(".e") == std::string_view::npos) out << ".0";
}

void write_json_string(io::TextBuffer& out, std::string_view bytes) {
  const auto is_plain = [](unsigned char byte) {
    return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\';
  };
  if (std::ranges::all_of(bytes, is_plain)) return out.append("\"", bytes, "\"");
  out << text::json_string(bytes);
}

void ValueTemplate::add_string(std::string_view bytes) {
  const std::string_view quote = notation_->quote;
  *this << quote << text::json_escaped(bytes, quote.front()) << quote;
}

void ValueTemplate::add_extents(const trace::Value& value,
                                std::optional<trace::Extents> trace::Tensor::* which) {
  if (const auto* const sequence = std::get_if<trace::Sequence>(&value.is))
    return add_list(sequence->elements, [&](const auto& element) { add_extents(element, which); });
  const auto* const tensor = std::get_if<trace::Tensor>(&value.is);
  add_list(tensor != nullptr ? (tensor->*which).value_or(trace::Extents{}) : trace::Extents{},
           [&](std::int64_t extent) { text_ += std::to_string(extent); });
}

void ValueTemplate::write(io::TextBuffer& out, const trace::Operands& operands) const {
  const std::string_view text = text_;
  std::size_t done = 0;
  for (const Slot& hole : holes_) {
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
        out << operands.tensors[hole.index].tensor;
        break;
      case Hole::storage_id:
        out << operands.tensors[hole.index].storage;
        break;
      default:
        const auto value = std::bit_cast<double>(operands.numbers[hole.index]);
        if (hole.kind == Hole::signed_real && (std::isnan(value) || !std::signbit(value)))
          out << "+";
        write_real(out, value, hole.kind == Hole::real ? notation_->quote : "");
    }
  }
  out << text.substr(done);
}

}  // namespace optap::exports
