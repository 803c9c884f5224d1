/// Adds the args that torch.profiler gives to the spans of communication.
#pragma once

#include "formats/base/json_writer.hpp"
#include "formats/trace/comm_record.hpp"

namespace optap::timeline {

/// Torch writes lists as strings, and shortens the long ones to their first items and their last.
template <class Item>
std::string shortened_list(const std::vector<Item>& items) {
  constexpr std::size_t kLongest = 30;
  if (items.size() <= kLongest) return text::json_of(items);
  return fmt::format("[{}, ..., {}]", fmt::join(items.begin(), items.begin() + kLongest - 1, ", "),
                     items.back());
}

void add_comm_args(auto& args, const trace::CommArguments& call) {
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
}

void add_collective_args(auto& args, const trace::Collective& collective) {
  add_comm_args(args, collective);
  args.add("Collective kind", name_of(collective.kind));
  if (collective.has_bytes()) args.add("Collective bytes", collective.bytes());
  args.add("Collective call id", collective.call);
  if (collective.peer) {
    args.add(collective.kind == trace::CollectiveKind::send   ? "Dst Rank"
             : collective.kind == trace::CollectiveKind::recv ? "Src Rank"
                                                              : "Root Rank",
             *collective.peer);
  }
  if (collective.is_point_to_point()) args.add("Tag", collective.tag);
}

}  // namespace optap::timeline
