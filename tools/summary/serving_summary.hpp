/// These show the steps by kind, with the figures of serving and the GPU's utilisation.
#pragma once

#include "formats/base/json_writer.hpp"
#include "tools/analysis/analyzer.hpp"
#include "tools/terminal/text_page.hpp"

namespace optap::tools {

/// Adds the lines that follow those on the steps.
void add_serving(TextPage& page, const Analysis& analysis);
/// Adds nothing for a job that only trains.
void add_kinds(TextPage& page, const KindTotals& kinds);

text::Json kinds_json(const KindTotals& kinds);
/// These two are absent for a job that generates no tokens, and for a GPU that is not known.
std::optional<text::Json> serving_json(const KindTotals& kinds);
std::optional<text::Json> peaks_json(const DevicePeaks* peaks);

text::JsonObject with_percentiles(text::JsonObject object, const Percentiles& lengths);

}  // namespace optap::tools
