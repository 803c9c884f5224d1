#pragma once

#include <cstdint>
#include <string>

namespace optap::preload {

inline void append_utf8(std::string& text, std::uint32_t code) {
  const unsigned more =
      unsigned{code >= 0x80} + unsigned{code >= 0x800} + unsigned{code >= 0x10000};
  text += static_cast<char>((more == 0 ? 0 : 0xff80U >> more) | code >> (6 * more));
  for (unsigned left = more; left-- > 0;)
    text += static_cast<char>(0x80 | (code >> (6 * left) & 0x3f));
}

}  // namespace optap::preload
