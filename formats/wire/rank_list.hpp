/// Ranks are written as text with consecutive ones drawn together, as in "0-3,8".
#pragma once

#include <charconv>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace optap::wire {

/// No job is taken to be larger.
inline constexpr std::uint32_t kMostRanks = 1U << 20;

inline std::string format_ranks(std::span<const std::uint32_t> ranks) {
  std::string text;
  for (std::size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    if (first != 0) text += ',';
    text += std::to_string(ranks[first]);
    if (last != first) text += '-' + std::to_string(ranks[last]);
  }
  return text;
}

/// Returns no ranks for anything but such a list.
inline std::vector<std::uint32_t> parse_ranks(std::string_view text) {
  std::vector<std::uint32_t> ranks;
  const char* const end = text.data() + text.size();
  for (const char* next = text.data(); next != end;) {
    std::uint32_t first = kMostRanks;
    next = std::from_chars(next, end, first).ptr;
    std::uint32_t last = first;
    if (next != end && *next == '-') next = std::from_chars(next + 1, end, last).ptr;
    if (last < first || last >= kMostRanks || ranks.size() + (last - first) >= kMostRanks)
      return {};
    if (next != end && *next != ',') return {};
    if (next != end) ++next;
    while (first <= last) ranks.push_back(first++);
  }
  return ranks;
}

}  // namespace optap::wire
