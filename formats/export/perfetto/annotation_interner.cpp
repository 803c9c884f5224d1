#include "formats/export/perfetto/annotation_interner.hpp"

#include <charconv>

#include "formats/base/escape.hpp"

namespace optap::perfetto {
namespace {

/// A job may never repeat a name or an argument. What finds its table full is written in full.
constexpr std::size_t kMaxTableBytes = 8 << 20;
constexpr std::size_t kEntryBytes = 128;

/// Removes the first key of `rest`, with the separators around it. Keys are ours, without escapes.
std::string_view take_key(std::string_view& rest) {
  const std::size_t first = rest.find('"');
  const std::size_t colon = rest.find('"', first + 1) + 1;
  const std::string_view key = rest.substr(first, colon - first);
  rest = rest.substr(rest.find_first_not_of(' ', colon + 1));
  return key;
}

/// Removes the first value of `rest`, and returns it.
std::string_view take_value(std::string_view& rest) {
  std::size_t length = 0;
  bool in_string = false;
  for (int depth = 0; length < rest.size(); ++length) {
    const char byte = rest[length];
    if (byte == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (byte == '\\') ++length;
    } else if (byte == '[' || byte == '{') {
      ++depth;
    } else if (byte == ']' || byte == '}') {
      --depth;
    } else if (depth == 0 && byte == ',') {
      break;
    }
  }
  const std::string_view taken = rest.substr(0, length);
  rest.remove_prefix(taken.size());
  return taken;
}

template <class Number>
bool reads_as(std::string_view json, Number& number) {
  const char* const last = std::to_address(json.end());
  const auto [stop, error] = std::from_chars(std::to_address(json.begin()), last, number);
  return error == std::errc() && stop == last;
}

}  // namespace

std::string AnnotationInterner::of_name(std::string_view bytes) {
  return text::valid_utf8(bytes);
}

std::string AnnotationInterner::of_json(std::string_view json) {
  return json.starts_with('"') ? text::json_unescaped(json.substr(1, json.size() - 2))
                               : std::string(json);
}

void AnnotationInterner::describe(std::string& fields, const kineto::Label& label,
                                  std::string_view args) {
  Message out(fields);
  add_text(out, categories_, label.category);
  add_text(out, names_, label.name);
  while (!args.empty()) {
    std::string_view rest = args;
    const std::string_view key = take_key(rest);
    if (rest[0] == '"' || rest[0] == '[') break;
    add_arg(out, key, take_value(rest));
    args = rest;
  }
  fields += tails_.get(args, [&] {
    std::string tail;
    Message tail_out(tail);
    for (std::string_view rest = args; !rest.empty();) {
      const std::string_view key = take_key(rest);
      add_arg(tail_out, key, take_value(rest));
    }
    return tail;
  });
}

void AnnotationInterner::add_arg(Message& out, std::string_view key, std::string_view value) {
  // One of these two repeats "External id", and the other only counts the spans of a JSON file.
  if (value == "null" || key == R"("Record function id")" || key == R"("Ev Idx")") return;
  Message member(out, event::kAnnotation);
  add_text(member, keys_, key);
  add_value(member, value);
}

void AnnotationInterner::add_value(Message& out, std::string_view json) {
  if (json.starts_with('"') || json.starts_with('[')) return add_text(out, texts_, json);
  if (std::int64_t integer = 0; reads_as(json, integer))
    return out.add_int64(annotation::kInteger, integer);
  if (std::uint64_t large = 0; reads_as(json, large))
    return out.add_uint64(annotation::kUnsigned, large);
  if (double real = 0; reads_as(json, real)) return out.add_double(annotation::kReal, real);
  if (json == "true" || json == "false") return out.add_bool(annotation::kBool, json == "true");
  add_text(out, texts_, json);
}

void AnnotationInterner::add_text(Message& out, Table& table, std::string_view text) {
  if (const auto known = table.ids.find(text); known != table.ids.end())
    return out.add_uint64(table.by_id, known->second);
  if (table.bytes + text.size() > kMaxTableBytes)
    return out.add_string(table.in_full, table.decode(text));

  const std::uint64_t id = table.ids.size() + 1;
  table.ids.emplace(text, id);
  table.bytes += text.size() + kEntryBytes;
  file_.add([&](Message& message) {
    Message data(message, packet::kInterned);
    Message entry(data, table.list);
    entry.add_uint64(interned::kId, id);
    entry.add_string(interned::kText, table.decode(text));
  });
  out.add_uint64(table.by_id, id);
}

}  // namespace optap::perfetto
