#include "formats/export/timeline/collectives.hpp"

#include "formats/base/json_writer.hpp"
#include "formats/trace/comm_record.hpp"

namespace optap::kineto {
namespace {

/// Torch writes lists as strings, and shortens the long ones to their first items and their last.
template <class Item>
std::string shortened_list(const std::vector<Item>& items) {
  constexpr std::size_t kLongest = 30;
  if (items.size() <= kLongest) return text::json_of(items);
  return fmt::format("[{}, ..., {}]", fmt::join(items.begin(), items.begin() + kLongest - 1, ", "),
                     items.back());
}

text::JsonObject comm_args(const trace::CommArguments& call) {
  text::JsonObject args;
  args.add("Collective name", call.name);
  if (call.has_bytes()) args.add("dtype", call.scalar_type());
  if (call.has_elements)
    args.add("In msg nelems", call.in_elements).add("Out msg nelems", call.out_elements);
  if (call.in_splits) args.add("In split size", shortened_list(*call.in_splits));
  if (call.out_splits) args.add("Out split size", shortened_list(*call.out_splits));
  if (call.group_size > 0) {
    args.add("Group size", call.group_size)
        .add("Process Group Name", call.group)
        .add("Process Group Description", call.group_description);
  }
  if (!call.group_ranks.empty()) args.add("Process Group Ranks", shortened_list(call.group_ranks));
  if (const auto stride = call.rank_stride(); stride && *stride >= 0)
    args.add("Global rank start", call.group_ranks.front()).add("Global rank stride", *stride);
  if (call.sequence) args.add("Seq", *call.sequence);
  return args;
}

}  // namespace

void write_collective_args(io::TextBuffer& out, const trace::Collective& collective) {
  text::JsonObject args = comm_args(collective);
  args.add("Collective kind", name_of(collective.kind));
  if (collective.has_bytes()) args.add("Collective bytes", collective.bytes());
  args.add("Collective call id", static_cast<std::uint64_t>(collective.call));
  if (collective.peer) {
    args.add(collective.kind == trace::CollectiveKind::send   ? "Dst Rank"
             : collective.kind == trace::CollectiveKind::recv ? "Src Rank"
                                                              : "Root Rank",
             *collective.peer);
  }
  if (collective.is_point_to_point()) args.add("Tag", collective.tag);
  out << "," << args.members();
}

void write_collective_args(io::TextBuffer& out, const trace::Op& op) {
  if (op.collective != nullptr) return write_collective_args(out, *op.collective);
  if (const auto arguments = comm_arguments_of(op)) out << "," << comm_args(*arguments).members();
}

text::JsonObject clock_json(const trace::ClockCorrection& clock) {
  return text::JsonObject()
      .add("shift_ns", clock.shift.count())
      .add("error_ns", clock.error ? std::optional(clock.error->count()) : std::nullopt);
}

}  // namespace optap::kineto
