#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <queue>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "formats/export/perfetto/packets.hpp"

namespace optap::perfetto {

/// Describes a track as the user sees it, or a group of them.
enum class RowId : std::uint32_t { none = UINT32_MAX };

struct RowName {
  std::string name;
  RowId parent = RowId::none;
  std::int64_t order = 0;
  std::optional<track::Unit> unit;  ///< Only a counter has one.
};

/// Writes the rows of one rank. It takes events in order of time, and the longer slice first.
///
/// Perfetto keeps events of one time in the order of the file, and an end closes whatever slice is
/// innermost. So a slice that would not nest goes on a further track of its row, a lane. Lanes have
/// one name, by which Perfetto shows them together.
class Tracks {
 public:
  /// Its uuids start after `base`.
  Tracks(PacketFile& file, std::uint64_t base) : file_(file), last_uuid_(base) {}

  /// A row is written only with its first event, so until then it can be renamed.
  RowId add_row(RowName name);
  RowName& name_of(RowId id) { return row(id).name; }

  /// `fields` are further ones of its TrackEvent. No other slice goes inside a `leaf`.
  void add_slice(RowId id, std::int64_t begin, std::int64_t end, bool leaf,
                 std::string_view fields);
  /// Adds an instant, or a value of a counter.
  void add_point(event::Type type, RowId id, std::int64_t time, std::string_view fields);
  void change_counter(RowId id, std::int64_t time, std::int64_t change);

  /// Ends the slices that last no longer.
  void advance(std::int64_t time);

 private:
  struct Lane {
    std::uint64_t uuid = 0;
    std::vector<std::int64_t> open_until;  ///< The outermost comes first.
    bool in_leaf = false;
  };

  struct Row {
    RowName name;
    std::vector<Lane> lanes;
    bool is_group = false;
    std::int64_t value = 0;
  };

  using Ending = std::tuple<std::int64_t, RowId, std::size_t>;

  Row& row(RowId id) { return rows_[static_cast<std::size_t>(id)]; }
  /// `index` may be that of the next new one.
  Lane& lane_of(RowId id, std::size_t index);
  void write_event(event::Type type, std::uint64_t uuid, std::int64_t time,
                   std::string_view fields);

  PacketFile& file_;
  std::uint64_t last_uuid_;
  std::vector<Row> rows_;
  std::priority_queue<Ending, std::vector<Ending>, std::greater<>> endings_;
  std::string event_;
};

}  // namespace optap::perfetto
