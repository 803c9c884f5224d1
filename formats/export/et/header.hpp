/// Says what an execution trace says of its process, in JSON and in Chakra's format alike.
#pragma once

#include <array>
#include <chrono>
#include <ctime>
#include <string>
#include <string_view>
#include <vector>

#include "formats/base/json_writer.hpp"
#include "formats/trace/events.hpp"
#include "formats/trace/rank_json.hpp"

namespace optap::et {

inline constexpr std::string_view kSchema = "1.1.1-chakra.0.0.4";
inline constexpr std::string_view kGroupsNode = "## process_group:init ##";

inline std::int64_t milliseconds(trace::Time time) {
  return std::chrono::duration_cast<std::chrono::milliseconds>(time).count();
}

inline std::string local_time(std::chrono::nanoseconds since_1970) {
  const std::time_t seconds = std::chrono::duration_cast<std::chrono::seconds>(since_1970).count();
  std::tm parts{};
  localtime_r(&seconds, &parts);
  std::array<char, 64> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%Y-%m-%d %H:%M:%S", &parts)};
}

/// Returns the one input of the node that is named `kGroupsNode`: a string that holds JSON.
inline std::string groups_text(const trace::Run& run) {
  std::vector<text::Json> groups;
  groups.reserve(run.groups.size());
  for (const trace::ProcessGroup& group : run.groups) {
    groups.push_back(trace::group_json(group)
                         .add("ranks", group.ranks)
                         .add("group_size", group.ranks.size())
                         .add("group_count", run.groups.size())
                         .line());
  }
  return text::json_of(groups);
}

}  // namespace optap::et
