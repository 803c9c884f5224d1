#include "formats/wire/sources.hpp"

#include <algorithm>
#include <utility>

namespace optap::wire {
namespace {

constexpr std::pair<char, bool Sources::*> kLetters[] = {
    {'a', &Sources::arguments},     {'g', &Sources::gpu},          {'p', &Sources::python_stacks},
    {'n', &Sources::native_stacks}, {'l', &Sources::python_calls}, {'m', &Sources::memory},
    {'x', &Sources::nvtx},          {'i', &Sources::index_data},   {'k', &Sources::kernel_nodes}};

}  // namespace

std::string format_sources(const Sources& sources) {
  std::string text;
  for (const auto& [letter, source] : kLetters) {
    if (sources.*source) text += letter;
  }
  return sources.index_ops.empty() ? text : text + '=' + sources.index_ops;
}

Sources parse_sources(std::string_view text) {
  const std::size_t letters = std::min(text.find('='), text.size());
  Sources sources;
  for (const auto& [letter, source] : kLetters) sources.*source = text.find(letter) < letters;
  if (letters < text.size()) sources.index_ops.assign(text.begin() + letters + 1, text.end());
  return sources;
}

}  // namespace optap::wire
