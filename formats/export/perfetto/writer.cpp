#include "formats/export/perfetto/writer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <utility>

#include "formats/base/external_sorter.hpp"
#include "formats/base/json_writer.hpp"
#include "formats/export/perfetto/annotation_interner.hpp"
#include "formats/export/perfetto/rank_files.hpp"
#include "formats/export/perfetto/tracks.hpp"
#include "formats/export/timeline/timeline_builder.hpp"

namespace optap::perfetto {
namespace {

namespace fs = std::filesystem;
using trace::Time;

constexpr std::uint64_t kEntriesInAPulse = 50'000;
/// A rank's uuids and flow ids have its number above these bits.
constexpr unsigned kRankShift = 40;

/// What waits to be sorted. The fields of its TrackEvent follow it.
struct Entry {
  enum class Kind : std::uint32_t { slice, leaf, instant, value, change, flow_start };

  Kind kind{};
  RowId row = RowId::none;
  std::int64_t number = 0;  ///< A slice's end, a counter's value or change, or a flow's id.
  kineto::Anchor anchor = kineto::Anchor::none;
};

/// Perfetto needs a slice's begin before those inside it, and on it the flows that start there.
/// Both are known only later, so all events are sorted on disk first.
class SortedTimeline final : public kineto::TimelineSink {
 public:
  SortedTimeline(const trace::Run& run, const fs::path& folder, std::function<void()> pulse)
      : unix_offset_(run.unix_offset),
        pulse_(std::move(pulse)),
        last_flow_(std::uint64_t{run.rank} << kRankShift),
        file_(part_in(folder, run.rank), run.rank + 1),
        tracks_(file_, last_flow_),
        entries_(folder) {
    if (run.world_size > 0) {
      // Perfetto sorts the outermost groups by name.
      const std::size_t digits = std::to_string(run.world_size - 1).size();
      const std::string host = run.host.empty() ? "" : " on " + run.host;
      rank_ = tracks_.add_row(
          {fmt::format("rank {:0{}}{}", run.rank, digits, host), RowId::none, run.rank});
    }
    diagnostics_ = run.diagnostics;
  }

  void add(const kineto::Span& span) override {
    const std::int64_t begin = stamp(span.begin);
    const std::int64_t end = std::max(begin, stamp(span.end));
    fields_.clear();
    describer_.describe(fields_, span.label, span.args);
    if (span.flow && span.flow->time <= span.begin) {
      Message(fields_).add_fixed64(event::kFlowEnd, ++last_flow_);
      hold({stamp(span.flow->time), INT64_MIN, ++held_},
           {Entry::Kind::flow_start, RowId::none, static_cast<std::int64_t>(last_flow_),
            span.flow->anchor});
    }
    // Of two with the same times, the outer ends later, and so comes later. But no activity holds
    // an op or a range, and a call goes before the work that its flow leads to.
    const trace::GpuActivity* const activity = span.activity;
    const bool on_device = activity != nullptr && !activity->shape->is_call();
    ++held_;
    const std::int64_t place =
        activity == nullptr ? -held_ : held_ + (on_device ? INT64_MAX / 2 : 0);
    hold({begin, -end, place},
         {on_device ? Entry::Kind::leaf : Entry::Kind::slice, row_of(span.track), end, span.anchor},
         fields_);

    if (on_device && activity->shape->is_work()) {
      const RowId row = counter_of(span.track.pid, "pending work", track::Unit::count);
      hold({std::min(begin, stamp(activity->called())), 0, ++held_}, {Entry::Kind::change, row, 1});
      hold({end, 0, ++held_}, {Entry::Kind::change, row, -1});
    }
  }

  void add_instant(const kineto::Label& label, kineto::Track track, Time time,
                   std::string_view args) override {
    hold_instant(label, row_of(track), stamp(time), args);
  }

  void note_memory(std::int64_t pid, const trace::Allocation& allocation) override {
    const wire::MemoryChange& change = allocation.change;
    const auto note = [&](std::string_view what, std::uint64_t bytes) {
      const std::string name =
          fmt::format("{} {}", trace::device_name(change.device_type, change.device_index), what);
      hold({stamp(allocation.time), 0, ++held_},
           {Entry::Kind::value, counter_of(pid, name, track::Unit::bytes),
            static_cast<std::int64_t>(bytes)});
    };
    note("allocated", change.allocated);
    if (change.device_type != 0) note("reserved", change.reserved);
  }

  void name_process(std::int64_t pid, std::string_view name, std::string_view label,
                    std::int64_t order) override {
    const std::string title =
        label == "CPU" ? fmt::format("{} {}", name, pid) : fmt::format("{} ({})", label, name);
    groups_[pid] = {tracks_.add_row({title, rank_, order})};
  }

  void name_track(kineto::Track track, std::string_view name, std::int64_t order) override {
    RowName& row = tracks_.name_of(row_of(track));
    row.name = name;
    row.order = order;
  }

  void commit() override {
    const RowId warnings = tracks_.add_row({"optap warnings", rank_, -1});
    for (const std::string& diagnostic : diagnostics_) {
      hold_instant({"optap", "warning"}, warnings, earliest_.value_or(0),
                   text::JsonObject().add("message", diagnostic).members());
    }
    std::uint64_t done = 0;
    entries_.drain([&](const io::ExternalSorter::Key& key, std::string_view bytes) {
      if (++done % kEntriesInAPulse == 0) pulse_();
      Entry entry;
      std::memcpy(&entry, std::to_address(bytes.begin()), sizeof entry);
      write(key[0], entry, bytes.substr(sizeof entry));
    });
    tracks_.advance(INT64_MAX);
    file_.commit();
  }

 private:
  /// A process, or a GPU.
  struct Group {
    RowId row = RowId::none;
    std::map<std::int64_t, RowId> tracks;
    std::map<std::string, RowId> counters;
  };

  [[nodiscard]] std::int64_t stamp(Time time) const {
    return std::max(time + unix_offset_, Time{}).count();
  }

  RowId row_of(kineto::Track track) {
    Group& group = groups_[track.pid];
    const auto [place, is_new] = group.tracks.try_emplace(track.tid);
    if (is_new)
      place->second = tracks_.add_row({fmt::format("thread {}", track.tid), group.row, track.tid});
    return place->second;
  }

  RowId counter_of(std::int64_t pid, const std::string& name, track::Unit unit) {
    Group& group = groups_[pid];
    const auto [place, is_new] = group.counters.try_emplace(name);
    if (is_new) place->second = tracks_.add_row({name, group.row, INT32_MAX, unit});
    return place->second;
  }

  void hold(const io::ExternalSorter::Key& key, const Entry& entry, std::string_view fields = {}) {
    if (entry.kind != Entry::Kind::flow_start)
      earliest_ = std::min(earliest_.value_or(key[0]), key[0]);
    bytes_.assign(reinterpret_cast<const char*>(&entry), sizeof entry);
    entries_.add(key, bytes_.append(fields));
  }

  void hold_instant(const kineto::Label& label, RowId row, std::int64_t time,
                    std::string_view args) {
    fields_.clear();
    describer_.describe(fields_, label, args);
    hold({time, 0, ++held_}, {Entry::Kind::instant, row}, fields_);
  }

  void write(std::int64_t time, const Entry& entry, std::string_view fields) {
    if (std::exchange(now_, time) != time) starting_.clear();
    switch (entry.kind) {
      case Entry::Kind::flow_start:
        starting_.push_back(entry);
        return;
      case Entry::Kind::instant:
        return tracks_.add_instant(entry.row, time, fields);
      case Entry::Kind::value:
        return tracks_.set_counter(entry.row, time, entry.number);
      case Entry::Kind::change:
        return tracks_.change_counter(entry.row, time, entry.number);
      case Entry::Kind::slice:
      case Entry::Kind::leaf:
        fields_ = fields;
        for (const Entry& flow : starting_) {
          if (flow.anchor == entry.anchor)
            Message(fields_).add_fixed64(event::kFlow, static_cast<std::uint64_t>(flow.number));
        }
        tracks_.add_slice(entry.row, time, entry.number, entry.kind == Entry::Kind::leaf, fields_);
    }
  }

  Time unix_offset_;
  std::function<void()> pulse_;
  std::uint64_t last_flow_;
  PacketFile file_;
  AnnotationInterner describer_{file_};
  Tracks tracks_;
  io::ExternalSorter entries_;
  std::vector<std::string> diagnostics_;
  RowId rank_ = RowId::none;
  std::map<std::int64_t, Group> groups_;
  std::int64_t held_ = 0;
  std::optional<std::int64_t> earliest_;
  std::int64_t now_ = 0;
  std::vector<Entry> starting_;  ///< The flows that start `now_`.
  std::string fields_;
  std::string bytes_;
};

}  // namespace

std::unique_ptr<trace::EventSink> make_writer(const trace::Run& run, const fs::path& folder,
                                              const std::function<void()>& pulse) {
  io::make_folders(folder);
  return kineto::draw_on(std::make_unique<SortedTimeline>(run, folder, pulse));
}

}  // namespace optap::perfetto
