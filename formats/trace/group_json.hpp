#pragma once

#include "formats/base/json_writer.hpp"
#include "formats/trace/ranks.hpp"

namespace optap::trace {

/// What both of torch's JSON formats say of a group, in the same words.
inline text::JsonObject group_json(const ProcessGroup& group) {
  return text::JsonObject()
      .add("pg_name", group.name)
      .add("pg_desc", group.description)
      .add("backend_config", group.backend_config);
}

}  // namespace optap::trace
