/// These show the table of ranges, with the slowest instances.
#pragma once

#include <span>

#include "formats/base/json_writer.hpp"
#include "tools/analysis/totals/range_totals.hpp"
#include "tools/terminal/text_page.hpp"

namespace optap::tools {

void add_ranges(TextPage& page, std::span<const RangeRow> ranges);
text::Json ranges_json(std::span<const RangeRow> ranges);

}  // namespace optap::tools
