/// Spans on tracks, named and described as torch.profiler would. A file format implements this.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "formats/trace/events.hpp"

namespace optap::kineto {

/// A row of the timeline: a thread, or a stream of a device.
struct Track {
  std::int64_t pid = 0;
  std::int64_t tid = 0;

  auto operator<=>(const Track&) const = default;
};

/// Spans that do not nest go on lanes beside their thread, counted from 1. Their tids are ones that
/// no thread can have.
inline std::int64_t lane_tid(std::int32_t tid, std::size_t lane) {
  constexpr std::int64_t kStride = 10'000'000;
  return (tid % kStride) + (static_cast<std::int64_t>(lane) * kStride);
}

/// The lanes before it are for ops.
inline constexpr std::size_t kCallsLane = 201;

/// What an event is called.
struct Label {
  /// `kind` is a literal.
  Label(std::string_view kind, std::string text);

  std::string_view category;
  std::string name;
  std::string json;  ///< Both, as members of an object.
};

/// Names a span that an arrow may start from. 0 names none.
enum class Anchor : std::uint64_t { none };

inline Anchor anchor_of(trace::OpId op) {
  return Anchor{static_cast<std::uint64_t>(op) * 2};
}
inline Anchor anchor_of_call(std::uint64_t correlation) {
  return Anchor{(correlation * 2) + 1};
}

/// An arrow to a span, from the start of another.
struct Flow {
  std::string_view name;  ///< One of ours, which needs no escapes.
  std::uint64_t id = 0;
  Anchor anchor = Anchor::none;
  Track track;
  trace::Time time{};
  bool first = true;  ///< No earlier arrow had this id.
};

struct Span {
  const Label& label;
  Track track;
  trace::Time begin{};
  trace::Time end{};
  std::string_view args;  ///< The members of a JSON object.
  Anchor anchor = Anchor::none;
  std::optional<Flow> flow;
  const trace::GpuActivity* activity = nullptr;  ///< If it is one.
};

class TimelineSink {
 public:
  virtual ~TimelineSink() = default;

  virtual void add(const Span& span) = 0;
  virtual void add_instant(const Label& label, Track track, trace::Time time,
                           std::string_view args) = 0;
  /// For the totals after an allocation, which its instant has too.
  virtual void note_memory(std::int64_t /*pid*/, const trace::Allocation& /*allocation*/) {}

  /// Before its events. A pid may come again.
  virtual void name_process(std::int64_t pid, std::string_view name, std::string_view label,
                            std::int64_t order) = 0;
  virtual void name_track(Track track, std::string_view name, std::int64_t order) = 0;
  void name_thread(Track track, const trace::Thread& thread, std::string_view suffix = {});

  virtual void commit() = 0;
};

}  // namespace optap::kineto
