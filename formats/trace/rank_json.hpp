#pragma once

#include "formats/base/json_writer.hpp"
#include "formats/trace/ranks.hpp"

namespace optap::trace {

/// Returns what both of torch's JSON formats say of a group, in the same words.
inline text::JsonObject group_json(const ProcessGroup& group) {
  return text::JsonObject()
      .add("pg_name", group.name)
      .add("pg_desc", group.description)
      .add("backend_config", group.backend_config);
}

inline text::JsonObject clock_json(const ClockCorrection& clock) {
  return text::JsonObject()
      .add("shift_ns", clock.shift.count())
      .add("error_ns", clock.error ? std::optional(clock.error->count()) : std::nullopt);
}

}  // namespace optap::trace
