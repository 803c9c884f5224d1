#include "formats/export/chakra/comm_nodes.hpp"

#include <algorithm>
#include <optional>

#include "formats/export/chakra/schema.hpp"

namespace optap::chakra {
namespace {

using trace::CollectiveKind;

/// `CollectiveKind` indexes this.
constexpr CommType kCommTypes[] = {
    CommType::all_reduce, CommType::reduce,         CommType::all_gather,
    CommType::gather,     CommType::scatter,        CommType::broadcast,
    CommType::all_to_all, CommType::reduce_scatter, CommType::barrier};

std::int64_t comm_type_of(CollectiveKind kind) {
  return static_cast<std::int64_t>(kCommTypes[static_cast<std::size_t>(kind)]);
}

NodeType node_type_of(CollectiveKind kind) {
  if (kind == CollectiveKind::send) return NodeType::send;
  return kind == CollectiveKind::recv ? NodeType::receive : NodeType::collective;
}

/// No schema tells. A `c10d::` op fills its first argument, and `record_param_comms` its outputs.
std::span<const trace::TensorIdentity> filled_by(const trace::Op& call) {
  const std::vector<trace::Value>& inputs = call.call->inputs.values();
  if (call.collective->kind == CollectiveKind::send || inputs.empty()) return {};
  if (call.collective->is_from_record) return call.outputs.tensors;
  return call.inputs.tensors.first(trace::tensors_in(inputs.front()));
}

/// Newer releases tell a `c10d::` op whether its caller will wait, in its only flag.
bool blocks(const trace::Call& call) {
  if (call.op->schema.find("bool async") == std::string::npos) return false;
  for (const trace::Value& value : call.inputs.values()) {
    if (const auto* const flag = std::get_if<trace::Boolean>(&value.is)) return !flag->value;
  }
  return false;
}

}  // namespace

CommNodes::CommNodes(const std::filesystem::path& folder, std::uint32_t rank)
    : rank_(rank), parts_(folder, std::size_t{4} << 20) {}

void CommNodes::add_call(const trace::Op& call) {
  PendingNode pending;
  pending.reset({.kind = PendingNode::Kind::transfer,
                 .tid = call.thread.tid,
                 .parent = call.id,
                 .called = call.end,
                 .begin = call.end,
                 .end = call.end,
                 .returned = call.end,
                 .blocks = blocks(*call.call)});
  for (const trace::TensorIdentity& input : call.inputs.tensors) pending.read(input.storage);
  for (const trace::TensorIdentity& output : filled_by(call)) pending.write(output.storage);
  describe(*call.collective, trace::name_of(call.collective->kind), pending.fields);
  Attributes(pending.fields).add_bool("untimed", true);
  enqueue(*call.collective, Part::call, pending);
}

void CommNodes::add_work(const trace::Op& work) {
  PendingNode pending;
  pending.reset({.kind = PendingNode::Kind::transfer,
                 .tid = work.thread.tid,
                 .id = work.id,
                 .parent = work.collective->call,
                 .called = work.begin,
                 .begin = work.begin,
                 .end = work.end,
                 .duration = work.end - work.begin});
  describe(*work.collective, work.call->op->name, pending.fields);
  Attributes attributes(pending.fields);
  attributes.add_int64("rf_id", static_cast<std::int64_t>(work.id));
  attributes.add_common(work);
  enqueue(*work.collective, Part::work, pending);
}

void CommNodes::add_kernel(const trace::GpuActivity& kernel, std::string& node) {
  if (kernel.collective != nullptr) {
    describe(*kernel.collective, kernel.name(), node);
    return enqueue(*kernel.collective, Part::kernel, {});
  }
  // The kernel of a graph or of a batch has no call, so only its name tells what it does.
  add_name_and_type(node, kernel.name(), NodeType::collective);
  Attributes attributes(node);
  attributes.add_bool("is_cpu_op", false);
  if (const auto kind = trace::find_comm_kernel(kernel.shape->name)->kind)
    attributes.add_int64("comm_type", comm_type_of(*kind));
}

void CommNodes::describe(const trace::Collective& collective, std::string_view name,
                         std::string& node) const {
  add_name_and_type(node, name, node_type_of(collective.kind));
  Attributes attributes(node);
  // A simulator puts on the network only what is not the CPU's, so Gloo's work is not either.
  attributes.add_bool("is_cpu_op", false);
  if (collective.has_bytes())
    attributes.add_int64("comm_size", static_cast<std::int64_t>(collective.bytes()));
  if (!collective.group.empty()) attributes.add_string("pg_name", collective.group);
  if (collective.sequence) attributes.add_uint64("comm_sequence", *collective.sequence);
  const std::optional<std::int64_t> peer = collective.global_peer();
  if (collective.is_point_to_point()) {
    const bool sends = collective.kind == CollectiveKind::send;
    attributes.add_int32(sends ? "comm_src" : "comm_dst", static_cast<std::int32_t>(rank_));
    if (peer)
      attributes.add_int32(sends ? "comm_dst" : "comm_src", static_cast<std::int32_t>(*peer));
    attributes.add_int32("comm_tag", static_cast<std::int32_t>(collective.tag));
  } else {
    attributes.add_int64("comm_type", comm_type_of(collective.kind));
    if (peer) attributes.add_int32("comm_root", static_cast<std::int32_t>(*peer));
  }
}

void CommNodes::enqueue(const trace::Collective& collective, Part part,
                        const PendingNode& pending) {
  std::string bytes;
  pending.store(bytes);
  parts_.add({static_cast<std::int64_t>(collective.call), static_cast<std::int64_t>(part),
              pending.begin.count()},
             bytes);
}

void CommNodes::drain(const std::function<void(const PendingNode&)>& take) {
  std::optional<PendingNode> whole;
  std::int64_t call = 0;
  PendingNode next;
  parts_.drain([&](const io::ExternalSorter::Key& key, std::string_view bytes) {
    if (std::exchange(call, key[0]) != key[0] && whole) take(*std::exchange(whole, std::nullopt));
    if (static_cast<Part>(key[1]) == Part::kernel) return whole.reset();
    next.load(bytes);
    if (!whole) {
      whole = next;
      return;
    }
    if (whole->id == trace::OpId::none) {
      whole->id = next.id;
      whole->fields = next.fields;
      whole->called = std::min(whole->called, next.begin);
      whole->begin = next.begin;
      whole->end = next.end;
    }
    // Gloo does a reduce-scatter in several pieces.
    whole->end = std::max(whole->end, next.end);
    whole->duration = whole->end - whole->begin;
  });
  if (whole) take(*whole);
}

}  // namespace optap::chakra
