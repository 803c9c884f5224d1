#include "formats/wire/trace_config.hpp"

#include <algorithm>
#include <charconv>

namespace optap::wire {

TraceConfig::TraceConfig() {
  for (const SourceInfo& source : kSources) set(source, source.is_default);
}

TraceConfig& TraceConfig::set(SourceId source, bool on) {
  enabled_ = on ? enabled_ | source.bit : enabled_ & ~source.bit;
  return *this;
}

void TraceConfig::apply_option(const SourceInfo& source) {
  for (const SourceInfo* row = &source; row != nullptr; row = find_source(row->needs))
    set(*row, row != &source || !source.is_default);
}

std::string format_trace_config(const TraceConfig& config) {
  std::string text;
  for (const SourceInfo& source : kSources) {
    if (config.has(source)) text += source.letter;
  }
  if (config.index_budget != kDefaultIndexBudget) text += '#' + std::to_string(config.index_budget);
  return config.index_ops.empty() ? text : text + '=' + config.index_ops;
}

TraceConfig parse_trace_config(std::string_view text) {
  const std::size_t letters = std::min(text.find('='), text.size());
  TraceConfig config;
  for (const SourceInfo& source : kSources) config.set(source, text.find(source.letter) < letters);
  if (const std::size_t mark = text.find('#'); mark < letters)
    std::from_chars(text.data() + mark + 1, text.data() + letters, config.index_budget);
  if (letters < text.size()) config.index_ops.assign(text.begin() + letters + 1, text.end());
  return config;
}

}  // namespace optap::wire
