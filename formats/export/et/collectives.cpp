#include "formats/export/et/collectives.hpp"

#include "formats/base/json_writer.hpp"
#include "formats/trace/comm_record.hpp"

namespace optap::et {
namespace {

template <class Value>
void add_attr(io::TextOutput& out, std::string_view name, const Value& value) {
  const std::string_view type = !std::is_integral_v<Value> ? "string"
                                : std::is_signed_v<Value>  ? "int64"
                                                           : "uint64";
  out << R"(,{"name":")" << name << R"(","type":")" << type << R"(","value":)"
      << text::json_of(value) << "}";
}

void add_comm_attrs(io::TextOutput& out, const trace::CommArguments& call) {
  add_attr(out, "collective_name", call.name);
  if (call.has_bytes()) add_attr(out, "dtype", call.scalar_type());
  if (call.has_elements) {
    add_attr(out, "in_msg_nelems", call.in_elements);
    add_attr(out, "out_msg_nelems", call.out_elements);
  }
  if (call.in_splits) add_attr(out, "in_split_size", text::json_of(call.in_splits));
  if (call.out_splits) add_attr(out, "out_split_size", text::json_of(call.out_splits));
  if (call.group_size > 0) {
    add_attr(out, "pg_name", call.group);
    add_attr(out, "pg_desc", call.group_description);
    add_attr(out, "pg_size", call.group_size);
  }
  if (const auto stride = call.rank_stride(); stride && *stride >= 0) {
    add_attr(out, "global_rank_start", call.group_ranks.front());
    add_attr(out, "global_rank_stride", static_cast<std::uint64_t>(*stride));
  }
  if (call.sequence) add_attr(out, "collective_seq", *call.sequence);
}

}  // namespace

void write_collective_attrs(io::TextOutput& out, const trace::Op& op) {
  if (op.collective == nullptr) {
    if (const auto arguments = comm_arguments_of(op)) add_comm_attrs(out, *arguments);
    return;
  }
  const trace::Collective& collective = *op.collective;
  add_comm_attrs(out, collective);
  add_attr(out, "collective_kind", name_of(collective.kind));
  if (collective.has_bytes()) add_attr(out, "collective_bytes", collective.bytes());
  add_attr(out, "collective_call_id", static_cast<std::uint64_t>(collective.call));
  if (collective.peer) {
    add_attr(out,
             collective.kind == trace::CollectiveKind::send   ? "dst_rank"
             : collective.kind == trace::CollectiveKind::recv ? "src_rank"
                                                              : "root_rank",
             static_cast<std::uint64_t>(*collective.peer));
  }
  if (collective.is_point_to_point()) add_attr(out, "tag", collective.tag);
}

}  // namespace optap::et
