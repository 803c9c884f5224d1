#include "formats/base/json_writer.hpp"

namespace optap::text {

Json json_block(char open, const std::vector<std::string>& items, char close) {
  std::string text(1, open);
  for (const std::string& item : items) {
    text += text.size() > 1 ? ",\n  " : "\n  ";
    for (const char letter : item) {
      text += letter;
      if (letter == '\n') text += "  ";
    }
  }
  if (!items.empty()) text += '\n';
  return {text + close};
}

}  // namespace optap::text
