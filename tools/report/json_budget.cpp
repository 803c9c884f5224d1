#include "tools/report/json_budget.hpp"

#include <algorithm>
#include <cstdint>
#include <map>
#include <utility>

#include "tools/terminal/text_page.hpp"

namespace optap::report {
namespace {

/// Copies JSON that we wrote ourselves, and that so is known to be well formed.
class JsonCopier {
 public:
  JsonCopier(std::string_view json, std::size_t most_items, std::size_t longest_string)
      : rest_(json), most_items_(most_items), longest_string_(longest_string) {
    copy_value("");
  }

  [[nodiscard]] text::Json value() const { return {out_}; }

  [[nodiscard]] text::Json with_cuts() const {
    text::JsonObject lists;
    for (const auto& [path, count] : cut_lists_) lists.add(path, count);
    return text::JsonObject()
        .add("value", value())
        .add("cut_strings", cut_strings_)
        .add("cut_lists", lists.line())
        .line();
  }

 private:
  char peek() {
    rest_.remove_prefix(rest_.find_first_not_of(" \n"));
    return rest_.front();
  }

  std::string_view take(std::size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  void put(std::string_view text) {
    if (is_keeping_) out_ += text;
  }

  void copy_value(const std::string& path) {
    const char first = peek();
    if (first == '{') return copy_object(path);
    if (first == '[') return copy_list(path);
    if (first == '"') return copy_string(longest_string_);
    put(take(rest_.find_first_of(",]} \n")));
  }

  void copy_object(const std::string& path) {
    put(take(1));
    while (peek() != '}') {
      if (peek() == ',') put(take(1));
      peek();
      std::string inner = path.empty() ? path : path + '.';
      inner += rest_.substr(1, rest_.find('"', 1) - 1);
      copy_string(SIZE_MAX);
      put(take(1));
      copy_value(inner);
    }
    put(take(1));
  }

  void copy_list(const std::string& path) {
    put(take(1));
    const bool was_keeping = is_keeping_;
    std::size_t count = 0;
    for (; peek() != ']'; ++count) {
      if (count == most_items_) is_keeping_ = false;
      if (peek() == ',') put(take(1));
      copy_value(path);
    }
    is_keeping_ = was_keeping;
    if (is_keeping_ && count > most_items_) cut_lists_[path] += count - most_items_;
    put(take(1));
  }

  void copy_string(std::size_t longest) {
    put(take(1));
    const bool was_keeping = is_keeping_;
    for (std::size_t length = 0; rest_.front() != '"'; ++length) {
      const bool starts_character = (static_cast<unsigned char>(rest_.front()) & 0xc0U) != 0x80;
      if (is_keeping_ && length >= longest && starts_character) {
        put("...");
        ++cut_strings_;
        is_keeping_ = false;
      }
      const std::size_t escape = rest_[1] == 'u' ? 6 : 2;
      const std::string_view unit = take(rest_.front() == '\\' ? escape : 1);
      put(unit == "<" ? "\\u003c" : unit);
    }
    is_keeping_ = was_keeping;
    put(take(1));
  }

  std::string_view rest_;
  std::size_t most_items_;
  std::size_t longest_string_;
  bool is_keeping_ = true;
  std::string out_;
  std::size_t cut_strings_ = 0;
  std::map<std::string, std::size_t> cut_lists_;
};

}  // namespace

std::string short_name(std::string_view name) {
  return tools::shortened(name, kLongestName);
}

text::Json embedded(const text::Json& json) {
  return JsonCopier(json.text, SIZE_MAX, SIZE_MAX).value();
}

Abridged abridged(std::string_view json, std::size_t bytes) {
  constexpr std::size_t kMostItems = 2048;
  constexpr std::size_t kLongestString = 2000;
  Abridged result;
  result.json = fitted(bytes, kMostItems, [&](std::size_t items) {
    result.most_items = items;
    return JsonCopier(json, items, std::clamp(items, kLongestName, kLongestString)).with_cuts();
  });
  return result;
}

std::size_t StringTable::number_of(const std::string& name) {
  const auto [entry, is_new] = numbers_.try_emplace(name, list_.size());
  if (is_new) list_.push_back(name);
  return entry->second;
}

}  // namespace optap::report
