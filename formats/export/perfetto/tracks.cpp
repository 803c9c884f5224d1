#include "formats/export/perfetto/tracks.hpp"

#include <algorithm>
#include <utility>

#include "formats/base/escape.hpp"

namespace optap::perfetto {
namespace {

/// Perfetto drops what is 512 deep, and an instant takes a level too.
constexpr std::size_t kMaxSliceDepth = 500;

}  // namespace

RowId Tracks::add_row(RowName name) {
  if (name.parent != RowId::none) row(name.parent).is_group = true;
  rows_.push_back({std::move(name)});
  return static_cast<RowId>(rows_.size() - 1);
}

void Tracks::add_slice(RowId id, std::int64_t begin, std::int64_t end, bool leaf,
                       std::string_view fields) {
  advance(begin);
  const std::vector<Lane>& lanes = row(id).lanes;
  const auto fitting = std::ranges::find_if(lanes, [end](const Lane& lane) {
    return lane.open_until.empty() || (!lane.in_leaf && end <= lane.open_until.back() &&
                                       lane.open_until.size() < kMaxSliceDepth);
  });
  const auto index = static_cast<std::size_t>(fitting - lanes.begin());
  Lane& lane = lane_of(id, index);
  lane.open_until.push_back(end);
  lane.in_leaf = leaf;
  endings_.emplace(end, id, index);
  write_event(event::begin, lane.uuid, begin, fields);
}

void Tracks::add_point(event::Type type, RowId id, std::int64_t time, std::string_view fields) {
  advance(time);
  write_event(type, lane_of(id, 0).uuid, time, fields);
}

void Tracks::change_counter(RowId id, std::int64_t time, std::int64_t change) {
  std::string fields;
  Message(fields).add_int64(event::kCounterValue, row(id).value += change);
  add_point(event::counter, id, time, fields);
}

void Tracks::advance(std::int64_t time) {
  for (; !endings_.empty() && std::get<0>(endings_.top()) <= time; endings_.pop()) {
    const auto [end, id, index] = endings_.top();
    Lane& lane = lane_of(id, index);
    lane.open_until.pop_back();
    lane.in_leaf = false;
    write_event(event::end, lane.uuid, end, {});
  }
}

Tracks::Lane& Tracks::lane_of(RowId id, std::size_t index) {
  Row& owner = row(id);
  if (index < owner.lanes.size()) return owner.lanes[index];

  const RowName& name = owner.name;
  const std::uint64_t parent = name.parent != RowId::none ? lane_of(name.parent, 0).uuid : 0;
  Lane& lane = owner.lanes.emplace_back(Lane{++last_uuid_});
  file_.add([&](Message& message) {
    Message out(message, packet::kTrack);
    out.add_uint64(track::kUuid, lane.uuid);
    out.add_string(track::kName, text::valid_utf8(name.name));
    if (parent != 0) out.add_uint64(track::kParent, parent);
    out.add_int32(track::kOrder, static_cast<std::int32_t>(
                                     std::clamp<std::int64_t>(name.order, INT32_MIN, INT32_MAX)));
    if (owner.is_group) out.add_enum(track::kChildOrdering, track::kExplicitOrdering);
    if (name.unit)
      Message(out, track::kCounter).add_enum(track::kCounterUnit, static_cast<int>(*name.unit));
  });
  return lane;
}

void Tracks::write_event(event::Type type, std::uint64_t uuid, std::int64_t time,
                         std::string_view fields) {
  event_.clear();
  Message out(event_);
  out.add_enum(event::kType, type);
  out.add_uint64(event::kTrack, uuid);
  event_ += fields;
  file_.add([&](Message& message) {
    message.add_message(packet::kEvent, event_);
    message.add_uint64(packet::kTimestamp, static_cast<std::uint64_t>(time));
  });
}

}  // namespace optap::perfetto
