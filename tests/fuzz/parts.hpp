/// An input that stands for several files, frames or records is a row of parts. A mark divides
/// them, so that no length goes stale when bytes come or go.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace optap::fuzz {

struct Part {
  char kind = 0;
  std::string bytes;
};

using Parts = std::vector<Part>;

inline constexpr std::string_view kPartMark = "\xfe\xed\xfa";

/// Leaves out what comes before the first mark.
inline Parts split(std::string_view input) {
  Parts parts;
  for (std::size_t at = input.find(kPartMark); at != std::string_view::npos;) {
    const std::size_t kind = at + kPartMark.size();
    if (kind == input.size()) break;
    at = input.find(kPartMark, kind + 1);
    parts.push_back({input[kind], std::string(input.substr(kind + 1, at - kind - 1))});
  }
  return parts;
}

inline std::string joined(const Parts& parts) {
  std::string input;
  for (const Part& part : parts) input.append(kPartMark).append(1, part.kind).append(part.bytes);
  return input;
}

template <class Plain>
std::string bytes_of(const Plain& plain) {
  return {reinterpret_cast<const char*>(&plain), sizeof plain};
}

}  // namespace optap::fuzz
