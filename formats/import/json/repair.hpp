/// Scans JSON slowly, to outline a file, to locate a fault, and to repair what torch writes that is
/// not quite JSON.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace optap::imports {

/// This limits one event or node, or any other member of the file.
inline constexpr std::size_t kMaxValueBytes = std::size_t{16} << 20;
inline constexpr std::size_t kMaxJsonDepth = 64;

struct Scan {
  enum class Outcome : char { whole, cut, wrong };

  Outcome outcome = Outcome::cut;
  std::size_t length = 0;  ///< It reaches to the value's end, or to what is wrong.
  std::string fault;
};

inline bool is_json_space(char byte) {
  return byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t';
}

/// Finds the end of the value that `text` starts with, and copies the value to `repaired`. There,
/// `inf` and `nan` are null, and control characters and stray backslashes are escaped. It checks
/// only brackets, strings and words.
Scan scan_value(std::string_view text, std::string& repaired);

}  // namespace optap::imports
