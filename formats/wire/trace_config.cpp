#include "formats/wire/trace_config.hpp"

#include <algorithm>
#include <charconv>
#include <utility>

namespace optap::wire {
namespace {

constexpr std::pair<char, bool Sources::*> kLetters[] = {
    {'a', &Sources::arguments},     {'g', &Sources::gpu},          {'p', &Sources::python_stacks},
    {'n', &Sources::native_stacks}, {'l', &Sources::python_calls}, {'m', &Sources::memory},
    {'x', &Sources::nvtx},          {'i', &Sources::index_data},   {'k', &Sources::kernel_nodes},
    {'r', &Sources::index_ranges}};

}  // namespace

std::string format_sources(const Sources& sources) {
  std::string text;
  for (const auto& [letter, source] : kLetters) {
    if (sources.*source) text += letter;
  }
  if (sources.index_budget != kDefaultIndexBudget)
    text += '#' + std::to_string(sources.index_budget);
  return sources.index_ops.empty() ? text : text + '=' + sources.index_ops;
}

Sources parse_sources(std::string_view text) {
  const std::size_t letters = std::min(text.find('='), text.size());
  Sources sources;
  for (const auto& [letter, source] : kLetters) sources.*source = text.find(letter) < letters;
  if (const std::size_t mark = text.find('#'); mark < letters)
    std::from_chars(text.data() + mark + 1, text.data() + letters, sources.index_budget);
  if (letters < text.size()) sources.index_ops.assign(text.begin() + letters + 1, text.end());
  return sources;
}

}  // namespace optap::wire
