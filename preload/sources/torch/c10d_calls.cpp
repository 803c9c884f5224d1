#include "preload/sources/torch/c10d_calls.hpp"

#include <atomic>

#include "preload/base/errno_guard.hpp"
#include "preload/base/warn.hpp"

namespace optap::preload {
namespace {

/// The first tensor decides which of a group's backends an op goes to.
std::optional<std::int8_t> device_type_of(ValuesView values, const Layout& layout) {
  for (std::size_t index = 0; index < values.size(); ++index) {
    const wire::ValueKind kind = wire::kind_of(values[index].head(layout.tags));
    if (kind == wire::ValueKind::tensor) return values[index].tensor(layout.tensor).device().type;
    if (kind != wire::ValueKind::list) continue;
    if (const auto type = device_type_of(values[index].box().list(), layout)) return type;
  }
  return std::nullopt;
}

/// In every schema the group is the first object. Its address is null if it cannot be read.
GroupView group_among(ValuesView values, const Layout& layout) {
  for (std::size_t index = 0; index < values.size(); ++index) {
    if (values[index].head(layout.tags) != opaque("Object")) continue;
    const ValuesView slots = values[index].box().slots();
    if (slots.size() != 1 || slots[0].head(layout.tags) != opaque("Capsule")) break;
    return GroupView(slots[0].box().address());
  }
  return GroupView(nullptr);
}

}  // namespace

bool takes_group(std::string_view schema_text) {
  return schema_text.starts_with("c10d::") &&
         schema_text.find(".c10d.ProcessGroup ") != std::string_view::npos;
}

bool GroupCalls::learn(const TorchApi& api, GroupView group) {
  const ErrnoGuard keep_errno;
  layout_.backends = group.address() != nullptr ? group.find_backends() : 0;
  if (layout_.backends != 0 && api.group_name != nullptr) {
    const BackendView first = group.backend(layout_, std::nullopt);
    if (first.address() == nullptr) return false;  // Torch would throw. Another group may do.
    if (api.group_name(group.address()) == first.address() + fixed::kBackendName) {
      state_ = State::known;
      return true;
    }
  }
  state_ = State::unknown;
  static constinit std::atomic<bool> has_warned{false};
  if (!has_warned.exchange(true))
    warn({"this torch's process groups have an unknown layout, so Gloo's collectives lack theirs"});
  return false;
}

void GroupCalls::describe(const TorchApi& api, const Layout& layout, ValuesView inputs,
                          RingWriter& ring) {
  if (state_ == State::unknown) return;
  const GroupView group = group_among(inputs, layout);
  if (state_ == State::unchecked && !learn(api, group)) return;
  const std::optional<std::int8_t> device_type = device_type_of(inputs, layout);
  if (group.address() == nullptr || !device_type) return;
  const BackendView backend = group.backend(layout_, device_type);
  if (backend.address() == nullptr) return;

  auto& call = *std::get_if<wire::GroupCall>(&record_);
  const bool is_gloo = backend.is_of_class(api.gloo_table);
  if (is_gloo && layout_.gloo_queue == 0) layout_.gloo_queue = backend.find_gloo_queue();
  const bool has_counts = is_gloo && layout_.gloo_queue != 0;
  call.group = backend.name(layout.record);
  call.size = backend.size();
  call.is_gloo = has_counts ? 1 : 0;
  call.collectives = has_counts ? backend.gloo_tags(layout_) : 0;
  call.operations = has_counts ? backend.gloo_operations(layout_) : 0;
  ring.write_metadata(record_);
}

}  // namespace optap::preload
