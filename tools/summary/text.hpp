#pragma once

#include <string>
#include <vector>

#include "tools/summary/summary.hpp"

namespace optap::tools {

/// Shortens the line enough for a table.
std::string line_text(SourceLine line);

/// Returns words such as ", waiting for a lock", or nothing for an empty state.
std::string thread_state_text(const std::string& state);

void add_findings(TextPage& page, std::span<const Finding> findings, std::string_view heading);

/// Adds each table that has a row.
void add_tables(TextPage& page, const Analysis& analysis, const std::optional<StepHistory>& history,
                std::size_t top);
void add_failure(TextPage& page, const Failure& failure);

/// Returns the page that `optap summary` prints, which is safe for a terminal.
std::string summary_text(const Summary& summary);

/// Returns the few lines that `optap run` ends with.
std::vector<std::string> summary_lines(const collector::RunStats& run);

}  // namespace optap::tools
