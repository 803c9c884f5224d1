#include "formats/kineto/collectives.hpp"

#include "formats/text/json.hpp"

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

}  // namespace

void write_collective_args(io::TextBuffer& out, const trace::Collective& collective) {
  text::JsonObject args;
  args.add("Collective name", collective.name)
      .add("dtype", collective.scalar_type())
      .add("In msg nelems", collective.in_elements)
      .add("Out msg nelems", collective.out_elements)
      .add("In split size", shortened_list(collective.in_splits))
      .add("Out split size", shortened_list(collective.out_splits))
      .add("Collective kind", name_of(collective.kind))
      .add("Collective bytes", collective.bytes())
      .add("Collective call id", static_cast<std::uint64_t>(collective.call));
  if (collective.group_size > 0) {
    args.add("Group size", collective.group_size)
        .add("Process Group Name", collective.group)
        .add("Process Group Description", collective.group_description);
  }
  if (!collective.group_ranks.empty())
    args.add("Process Group Ranks", shortened_list(collective.group_ranks));
  if (collective.sequence) args.add("Seq", *collective.sequence);
  if (collective.peer) {
    args.add(collective.kind == trace::CollectiveKind::send   ? "Dst Rank"
             : collective.kind == trace::CollectiveKind::recv ? "Src Rank"
                                                              : "Root Rank",
             *collective.peer);
  }
  if (collective.is_point_to_point()) args.add("Tag", collective.tag);
  out << "," << args.members();
}

text::JsonObject clock_json(const trace::ClockCorrection& clock) {
  return text::JsonObject()
      .add("shift_ns", clock.shift.count())
      .add("error_ns", clock.error ? std::optional(clock.error->count()) : std::nullopt);
}

}  // namespace optap::kineto
