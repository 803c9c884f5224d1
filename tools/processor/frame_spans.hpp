#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "collector/scan/time_span.hpp"
#include "formats/trace/event_sink.hpp"

namespace optap::tools {

/// Turns the stacks that one thread is seen at into spans, a span for each call.
class FrameSpans {
 public:
  /// Spans that are `inferred` are those around ops. Ids are drawn from `last_id`. Only the time in
  /// `counted` is self time.
  FrameSpans(const trace::Thread& thread, bool inferred, collector::TimeSpan counted,
             std::uint64_t& last_id, trace::EventSink& sink)
      : thread_(thread), inferred_(inferred), counted_(counted), last_id_(last_id), sink_(sink) {}

  [[nodiscard]] std::size_t size() const { return open_.size(); }

  /// Leaves the first `floor` spans alone, and makes those above them the frames of `stack` that
  /// are deeper than `depth`. Spans that do not fit end at `before`, and new ones begin at `now`.
  void move(std::size_t floor, const trace::Stack& stack, std::uint32_t depth, trace::Time before,
            trace::Time now);

  /// Ends all but the first `floor`.
  void close(std::size_t floor, trace::Time end, bool unfinished = false);

 private:
  struct Open {
    trace::Stack frame;
    std::uint64_t id = 0;
    std::uint64_t parent = 0;
    trace::Time begin{};
    trace::Time inside{};  ///< The spans within it took this long.
  };

  const trace::Thread& thread_;
  bool inferred_;
  collector::TimeSpan counted_;
  std::uint64_t& last_id_;
  trace::EventSink& sink_;
  std::vector<Open> open_;
  std::vector<const trace::Stack*> wanted_;
};

}  // namespace optap::tools
