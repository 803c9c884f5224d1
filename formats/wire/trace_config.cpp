#include "formats/wire/trace_config.hpp"

#include <algorithm>
#include <charconv>
#include <utility>

namespace optap::wire {
namespace {

constexpr std::pair<char, bool TraceConfig::*> kLetters[] = {
    {'a', &TraceConfig::arguments},     {'g', &TraceConfig::gpu},
    {'p', &TraceConfig::python_stacks}, {'n', &TraceConfig::native_stacks},
    {'l', &TraceConfig::python_calls},  {'m', &TraceConfig::memory},
    {'x', &TraceConfig::nvtx},          {'i', &TraceConfig::index_data},
    {'k', &TraceConfig::kernel_nodes},  {'r', &TraceConfig::index_ranges}};

}  // namespace

std::string format_sources(const TraceConfig& sources) {
  std::string text;
  for (const auto& [letter, source] : kLetters) {
    if (sources.*source) text += letter;
  }
  if (sources.index_budget != kDefaultIndexBudget)
    text += '#' + std::to_string(sources.index_budget);
  return sources.index_ops.empty() ? text : text + '=' + sources.index_ops;
}

TraceConfig parse_trace_config(std::string_view text) {
  const std::size_t letters = std::min(text.find('='), text.size());
  TraceConfig sources;
  for (const auto& [letter, source] : kLetters) sources.*source = text.find(letter) < letters;
  if (const std::size_t mark = text.find('#'); mark < letters)
    std::from_chars(text.data() + mark + 1, text.data() + letters, sources.index_budget);
  if (letters < text.size()) sources.index_ops.assign(text.begin() + letters + 1, text.end());
  return sources;
}

}  // namespace optap::wire
