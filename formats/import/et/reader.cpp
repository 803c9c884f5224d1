#include "formats/import/et/reader.hpp"

#include <algorithm>
#include <map>

#include "formats/export/et/header.hpp"
#include "formats/import/et/values.hpp"

namespace optap::imports {
namespace {

constexpr std::int64_t kHighestNodeId = std::int64_t{1} << 48;

std::int64_t node_id(const Field& field) {
  const std::int64_t id = field.integer();
  if (id < 0 || id > kHighestNodeId) field.reject("an id from 0 to 2^48");
  return id;
}

/// The first schema has these as members of the node, and later ones in a list.
auto attributes_of(const Field& node, const Field& list) {
  auto fields = node.pick("rf_id", "fw_parent", "seq_id", "scope", "tid", "fw_tid", "op_schema",
                          "kernel_backend");
  for (Items items(list); const Field attribute = items.next();) {
    const auto [name, value] = attribute.pick("name", "value");
    auto* const wanted = std::ranges::find(fields, name.text(), &Field::name);
    if (wanted != fields.end()) wanted->value = value.value;
  }
  return fields;
}

Values values_in(const Field& part, const Field& old_types, const Field& old_shapes) {
  if (part && part.value->is_array()) return values_of(NodeLists{part, old_types, old_shapes});
  const auto [values, types, shapes, strides] = part.pick("values", "types", "shapes", "strides");
  return values_of(NodeLists{values, types, shapes, strides});
}

}  // namespace

void EtReader::add(const Field& node) {
  const Field named{"node", node.value};
  const auto [id, name, parent, inputs, outputs, attributes, old_parent, input_types, input_shapes,
              output_types, output_shapes] =
      named.pick("id", "name", "ctrl_deps", "inputs", "outputs", "attrs", "parent", "input_types",
                 "input_shapes", "output_types", "output_shapes");
  const auto [record, forward_parent, sequence, scope, thread, forward_thread, schema, backend] =
      attributes_of(named, attributes);
  const std::int64_t own_id = node_id(id.required());
  if (name.required().text().starts_with("[pytorch|profiler|")) return;
  const ParsedOp op{name.text(),
                    schema.text(),
                    static_cast<trace::Scope>(scope.integer()),
                    forward_thread.id(),
                    values_in(inputs, input_types, input_shapes),
                    values_in(outputs, output_types, output_shapes)};
  if (op.name == et::kGroupsNode) return add_groups(op.inputs);

  const OpHead head{std::max<std::int64_t>(sequence.integer(-1), -1), thread.id(),
                    backend_number(backend.text())};
  const std::string_view body = events_.write_op(op);
  if (linker_ != nullptr)
    return linker_->add_node({record.integer(), {op.name, op.inputs}, head}, body);
  nodes_.add({-own_id, node_id(parent.or_else(old_parent).required()), node_id(forward_parent)},
             record_.assign(bytes_of(head)).append(body));
}

void EtReader::add_groups(const Values& inputs) {
  for (const trace::Value& value : inputs.values) {
    const auto* const text = std::get_if<trace::Text>(&value.is);
    dom::parser parser;
    if (dom::element list; text != nullptr &&
                           parser.parse(text->bytes).get(list) == simdjson::SUCCESS &&
                           list.is_array())
      header_.add_groups({et::kGroupsNode, list});
  }
}

// A node takes its id as it begins. It lasts until all that name it as their parent have ended.
void EtReader::finish() {
  std::map<std::int64_t, std::int64_t> last_inside;
  nodes_.drain([&](const io::ExternalSorter::Key& key, std::string_view body) {
    const std::int64_t id = -key[0];
    const auto own = last_inside.find(id);
    const std::int64_t last = own != last_inside.end() ? own->second : id;
    last_inside.erase(last_inside.lower_bound(id), last_inside.end());
    for (const std::int64_t parent : {key[1], key[2]})
      last_inside[parent] = std::max(last_inside[parent], last);
    std::string_view rest = body;
    const auto tid = static_cast<std::int32_t>(take<OpHead>(rest).torch_thread);
    events_.add({EventKind::op, 0, tid, 2 * id, (2 * last) + 1}, body);
  });
}

}  // namespace optap::imports
