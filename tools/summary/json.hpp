#pragma once

#include <string>

#include "tools/summary/summary.hpp"

namespace optap::tools {

text::JsonObject line_json(const SourceLine& line);

/// Scripts rely on these fields: add to them, and never rename or remove one.
std::string summary_json(const Summary& summary);

}  // namespace optap::tools
