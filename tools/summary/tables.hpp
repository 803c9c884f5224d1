#pragma once

#include <span>
#include <string_view>

#include "tools/analysis/analyzer.hpp"
#include "tools/terminal/text_page.hpp"

namespace optap::tools {

/// Shortens the line enough for a table.
std::string line_text(SourceLine line);

void add_findings(TextPage& page, std::span<const Finding> findings, std::string_view heading);

/// Adds each table that has a row.
void add_tables(TextPage& page, const Analysis& analysis);

}  // namespace optap::tools
