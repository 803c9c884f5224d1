#include "formats/et/collectives.hpp"

#include "formats/text/json.hpp"

namespace optap::et {

void write_collective_attrs(io::TextOutput& out, const trace::Collective& collective) {
  const auto add = [&]<class Value>(std::string_view name, const Value& value) {
    const std::string_view type = !std::is_integral_v<Value> ? "string"
                                  : std::is_signed_v<Value>  ? "int64"
                                                             : "uint64";
    out << R"(,{"name":")" << name << R"(","type":")" << type << R"(","value":)"
        << text::json_of(value) << "}";
  };
  add("collective_name", collective.name);
  add("dtype", collective.scalar_type());
  add("in_msg_nelems", collective.in_elements);
  add("out_msg_nelems", collective.out_elements);
  add("in_split_size", text::json_of(collective.in_splits));
  add("out_split_size", text::json_of(collective.out_splits));
  add("collective_kind", name_of(collective.kind));
  add("collective_bytes", collective.bytes());
  add("collective_call_id", static_cast<std::uint64_t>(collective.call));
  if (collective.group_size > 0) {
    add("pg_name", collective.group);
    add("pg_desc", collective.group_description);
    add("pg_size", collective.group_size);
  }
  if (const auto stride = collective.rank_stride(); stride && *stride >= 0) {
    add("global_rank_start", collective.group_ranks.front());
    add("global_rank_stride", static_cast<std::uint64_t>(*stride));
  }
  if (collective.sequence) add("collective_seq", *collective.sequence);
  if (collective.peer) {
    add(collective.kind == trace::CollectiveKind::send   ? "dst_rank"
        : collective.kind == trace::CollectiveKind::recv ? "src_rank"
                                                         : "root_rank",
        static_cast<std::uint64_t>(*collective.peer));
  }
  if (collective.is_point_to_point()) add("tag", collective.tag);
}

}  // namespace optap::et
