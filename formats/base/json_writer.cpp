#include "formats/base/json_writer.hpp"

namespace optap::text {
namespace {

void append_json(std::string& out, const Json& json, bool is_compact, std::size_t indent) {
  if (json.kind == Json::Kind::literal || json.kind == Json::Kind::string) {
    out += json.kind == Json::Kind::literal ? json.value : json_string(json.value);
    return;
  }
  const bool is_object = json.kind == Json::Kind::object;
  const bool is_block = json.is_block && !is_compact && !json.items.empty();
  const std::size_t inner = indent + (is_block ? 2 : 0);
  out += is_object ? '{' : '[';
  for (const Json& item : json.items) {
    if (&item != json.items.data()) out += is_block || is_compact ? "," : ", ";
    if (is_block) out.append("\n").append(inner, ' ');
    if (is_object) out.append(json_string(item.name)).append(is_compact ? ":" : ": ");
    append_json(out, item, is_compact, inner);
  }
  if (is_block) out.append("\n").append(indent, ' ');
  out += is_object ? '}' : ']';
}

}  // namespace

std::string Json::text(bool is_compact) const {
  std::string out;
  append_json(out, *this, is_compact, 0);
  return out;
}

}  // namespace optap::text
