#include "formats/import/pairing.hpp"

#include <optional>

namespace optap::imports {
namespace {

enum Side : std::uint8_t { node_side, span_side };

/// The name is part of it, since old releases write ids that only often agree.
io::SortedSpool::Key key_of(std::int64_t id, std::string_view name, Side side) {
  return {id, static_cast<std::int64_t>(text::BytesHash()(name)), side};
}

}  // namespace

void Pairing::add_span(std::int64_t id, std::string_view name, const Event& event,
                       const OpHead& head, std::string_view body) {
  spool_.add(key_of(id, name, span_side),
             record_.assign(bytes_of(event)).append(bytes_of(head)).append(body));
}

void Pairing::add_node(std::int64_t id, std::string_view name, const OpHead& head,
                       std::string_view body) {
  spool_.add(key_of(id, name, node_side), record_.assign(bytes_of(head)).append(body));
}

Pairing::Counts Pairing::finish(Timeline& timeline) {
  Counts counts;
  std::optional<io::SortedSpool::Key> awaited;
  spool_.drain([&](const io::SortedSpool::Key& key, std::string_view record) {
    if (key[2] == node_side) {
      ++counts.lone_nodes;
      awaited = {key[0], key[1], span_side};
      record_ = record;
      return;
    }
    const auto event = take<Event>(record);
    const bool is_paired = key[0] != 0 && awaited == key;
    timeline.add(event, is_paired ? record_ : record);
    if (!is_paired) return;
    awaited.reset();
    ++counts.paired;
    --counts.lone_nodes;
  });
  return counts;
}

}  // namespace optap::imports
