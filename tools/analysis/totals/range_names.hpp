#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

namespace optap::tools {

/// Holds a range's name with `*` for each number, hexadecimal id, UUID or random word.
struct NamePattern {
  explicit NamePattern(std::string_view name) {
    while (!name.empty()) {
      const std::size_t word = std::min(name.find_first_not_of(kWordCharacters), name.size());
      const std::size_t id = word > 0 ? length_of_id(name, word) : 0;
      if (id > 0) {
        text += '*';
        has_long_id = true;
      } else {
        add_word(name.substr(0, std::max<std::size_t>(word, 1)));
      }
      name.remove_prefix(id > 0 ? id : std::max<std::size_t>(word, 1));
    }
  }

  std::string text;
  bool has_long_id = false;  ///< Without one, the numbers may well name layers or phases.

 private:
  static constexpr std::string_view kWordCharacters =
      "0123456789abcdefABCDEFghijklmnopqrstuvwxyzGHIJKLMNOPQRSTUVWXYZ";
  static constexpr std::string_view kDigits = kWordCharacters.substr(0, 10);
  static constexpr std::string_view kHexDigits = kWordCharacters.substr(0, 22);

  /// Returns 0 unless an id that has letters too starts the name. The first word is `word` long.
  static std::size_t length_of_id(std::string_view name, std::size_t word) {
    constexpr std::string_view kUuid = "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";
    const auto fits = [](char letter, char wanted) {
      return wanted == '-' ? letter == '-' : kHexDigits.find(letter) != std::string_view::npos;
    };
    if (std::ranges::equal(name.substr(0, kUuid.size()), kUuid, fits)) return kUuid.size();
    name = name.substr(0, word);
    if (name.starts_with("0x") || (word >= 8 && name.find_first_not_of(kHexDigits) == name.npos))
      return word;
    // A word of the language changes its case or turns to digits far less often.
    const auto kind_of = [](char letter) { return letter <= '9' ? 0 : letter <= 'Z' ? 1 : 2; };
    std::size_t changes = 0;
    for (std::size_t index = 1; index < word; ++index)
      changes += kind_of(name[index]) != 2 && kind_of(name[index]) != kind_of(name[index - 1]);
    return word >= 16 && 4 * changes > word ? word : 0;
  }

  void add_word(std::string_view word) {
    while (!word.empty()) {
      const std::size_t digits = std::min(word.find_first_not_of(kDigits), word.size());
      text += digits > 0 ? '*' : word[0];
      has_long_id |= digits > 2;
      word.remove_prefix(std::max<std::size_t>(digits, 1));
    }
  }
};

}  // namespace optap::tools
