#include "formats/base/escape.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <optional>

namespace optap::text {
namespace {

struct Character {
  std::string_view bytes;
  std::optional<char32_t> code;  ///< It is absent for a byte that starts no valid UTF-8.
};

Character first_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  const Character broken{text.substr(0, 1), std::nullopt};
  if (lead < 0x80) return {broken.bytes, lead};
  std::size_t length = 2;
  if (lead >= 0xe0) length = lead >= 0xf0 ? 4 : 3;
  if (lead < 0xc2 || lead > 0xf4 || text.size() < length) return broken;

  char32_t code = lead & (0x7fU >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if ((static_cast<unsigned char>(byte) & 0xc0U) != 0x80) return broken;
    code = code << 6 | (static_cast<unsigned char>(byte) & 0x3fU);
  }
  constexpr char32_t kSmallest[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  if (code < kSmallest[length] || code > 0x10ffff || surrogate) return broken;
  return {text.substr(0, length), code};
}

template <class Escape>
std::string transform(std::string_view text, const Escape& escape) {
  std::string out;
  out.reserve(text.size());
  while (!text.empty()) {
    const Character character = first_character(text);
    escape(character, out);
    text.remove_prefix(character.bytes.size());
  }
  return out;
}

bool controls_terminal(char32_t code) {
  return code < 0x20 || (code >= 0x7f && code <= 0x9f) || code == 0x200e || code == 0x200f ||
         (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

}  // namespace

std::string json_escaped(std::string_view bytes, char quote) {
  return transform(bytes, [quote](const Character& character, std::string& out) {
    if (!character.code) {
      out += "\\ufffd";
    } else if (*character.code < 0x20) {
      out += fmt::format("\\u{:04x}", static_cast<unsigned>(*character.code));
    } else {
      if (character.bytes.front() == quote || *character.code == '\\') out += '\\';
      out += character.bytes;
    }
  });
}

std::string json_string(std::string_view bytes) {
  return '"' + json_escaped(bytes) + '"';
}

std::string valid_utf8(std::string_view bytes) {
  return transform(bytes, [](const Character& character, std::string& out) {
    out += character.code ? character.bytes : "\xef\xbf\xbd";
  });
}

std::string terminal_safe(std::string_view bytes) {
  return transform(bytes, [](const Character& character, std::string& out) {
    if (character.code && !controls_terminal(*character.code)) {
      out += character.bytes;
      return;
    }
    for (const char byte : character.bytes) {
      out += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
    }
  });
}

std::string shell_quoted(std::string_view word) {
  const auto is_plain = [](unsigned char byte) {
    return std::isalnum(byte) != 0 ||
           std::string_view("_-+=/.,:@%").find(static_cast<char>(byte)) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return std::string(word);

  // Only the $'...' form can spell a control character.
  const bool needs_escapes = terminal_safe(word) != word;
  std::string inside;
  for (const char byte : word) {
    if (needs_escapes && (byte == '\\' || byte == '\'')) inside += '\\';
    if (!needs_escapes && byte == '\'') inside += "'\\'";
    inside += byte;
  }
  return (needs_escapes ? "$'" : "'") + terminal_safe(inside) + '\'';
}

std::string shell_command(std::span<const std::string> words) {
  std::string command;
  for (const std::string& word : words)
    command += (command.empty() ? "" : " ") + shell_quoted(word);
  return command;
}

}  // namespace optap::text
