#pragma once

#include "tools/summary/summary.hpp"

namespace optap::tools {

text::JsonObject line_json(const SourceLine& line);
std::optional<text::Json> source_json(const std::optional<SourceLine>& line);
text::Json failure_json(const Failure& failure);

/// Scripts rely on these fields: add to them, and never rename or remove one.
text::Json summary_json(const Summary& summary);

}  // namespace optap::tools
