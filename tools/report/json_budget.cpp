#include "tools/report/json_budget.hpp"

#include <algorithm>
#include <map>
#include <span>

#include "tools/terminal/text_page.hpp"

namespace optap::report {
namespace {

/// Copies a value without the ends of its long lists and strings, and counts what it leaves out.
struct JsonCutter {
  std::size_t most_items;
  std::size_t longest_string;
  std::size_t cut_strings = 0;
  std::map<std::string, std::size_t> cut_lists;

  text::Json cut(const text::Json& json, const std::string& path) {
    using enum text::Json::Kind;
    text::Json copy{.value = json.value, .kind = json.kind, .name = json.name};
    if (json.kind == string && json.value.size() > longest_string) {
      copy.value = tools::shortened(json.value, longest_string);
      ++cut_strings;
    }
    std::span items(json.items);
    if (json.kind == list && items.size() > most_items) {
      cut_lists[path] += items.size() - most_items;
      items = items.first(most_items);
    }
    const std::string prefix = json.kind == object && !path.empty() ? path + '.' : path;
    for (const text::Json& item : items) copy.items.push_back(cut(item, prefix + item.name));
    return copy;
  }
};

}  // namespace

std::string short_name(std::string_view name) {
  return tools::shortened(name, kLongestName);
}

text::Json embedded(const text::Json& json) {
  text::Json literal;
  for (const char letter : json.text(true)) {
    literal.value += letter == '<' ? std::string_view("\\u003c") : std::string_view(&letter, 1);
  }
  return literal;
}

Abridged abridged(const text::Json& json, std::size_t bytes) {
  constexpr std::size_t kMostItems = 2048;
  constexpr std::size_t kLongestString = 2000;
  Abridged result;
  result.json = fitted(bytes, kMostItems, [&](std::size_t items) {
    result.most_items = items;
    JsonCutter cutter{items, std::clamp(items, kLongestName, kLongestString)};
    text::JsonObject all;
    text::JsonObject lists;
    all.add("value", cutter.cut(json, ""));
    for (const auto& [path, count] : cutter.cut_lists) lists.add(path, count);
    return all.add("cut_strings", cutter.cut_strings).add("cut_lists", lists.line()).line();
  });
  return result;
}

std::size_t StringTable::number_of(const std::string& name) {
  const auto [entry, is_new] = numbers_.try_emplace(name, list_.size());
  if (is_new) list_.push_back(name);
  return entry->second;
}

}  // namespace optap::report
