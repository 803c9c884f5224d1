#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "formats/base/string_map.hpp"
#include "formats/export/perfetto/packets.hpp"
#include "formats/export/timeline/timeline_sink.hpp"

namespace optap::perfetto {

/// Gives events their names and args. A text is interned when it first comes, in a packet of its
/// own, so the events can follow in any order.
class AnnotationInterner {
 public:
  explicit AnnotationInterner(PacketFile& file) : file_(file) {}

  /// Adds to the `fields` of a TrackEvent. `args` are the members of a JSON object that optap
  /// wrote.
  void describe(std::string& fields, const kineto::Label& label, std::string_view args);

 private:
  struct Table {
    Tag list;   ///< In InternedData.
    Tag by_id;  ///< This and the next are in the message that has the text.
    Tag in_full;
    std::string (*decode)(std::string_view);
    text::StringMap<std::uint64_t> ids;
    std::size_t bytes = 0;
  };

  static std::string of_name(std::string_view bytes);
  /// A string loses its quotes and escapes. A list stays as it is written.
  static std::string of_json(std::string_view json);

  void add_arg(Message& out, std::string_view key, std::string_view value);
  void add_text(Message& out, Table& table, std::string_view text);
  void add_value(Message& out, std::string_view json);

  PacketFile& file_;
  /// An event's args begin with its own numbers. The rest, here with its fields, mostly repeats.
  text::StringCache<std::string> tails_{std::size_t{4} << 20};
  Table categories_{interned::kCategories, event::kCategoryId, event::kCategory, of_name};
  Table names_{interned::kNames, event::kNameId, event::kName, of_name};
  Table keys_{interned::kAnnotationNames, annotation::kNameId, annotation::kName, of_json};
  Table texts_{interned::kAnnotationTexts, annotation::kTextId, annotation::kText, of_json};
};

}  // namespace optap::perfetto
