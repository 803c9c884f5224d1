/// Puts spans that come in any order, within reason, on one axis of time.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "formats/trace/stacks.hpp"
#include "tools/analysis/base/breakdown.hpp"

namespace optap::tools {

class IntervalSweep {
 public:
  struct Span {
    trace::Time begin{};
    trace::Time end{};
    GpuPart part = GpuPart::compute;  ///< `idle` is the host, waiting for the work to end.
    trace::Time launched = trace::Time::min();
    trace::Stack stack;
  };

  /// A stretch with no work, between two pieces of it.
  struct IdleGap {
    const Span& before;
    const Span& after;
    const Span* wait = nullptr;  ///< That which the end of `before` ended.
  };

  /// It is told of each moment once, in order.
  class Visitor {
   public:
    virtual ~Visitor() = default;
    /// `work` is of the first part that is running. `communicates` tells if that part runs too.
    virtual void on_busy(trace::Time begin, trace::Time end, const Span& work,
                         bool communicates) = 0;
    virtual void on_idle_gap(const IdleGap& /*lull*/) {}
  };

  /// A span counts in full unless `kept` others have begun after it.
  IntervalSweep(Visitor& visitor, std::size_t kept) : visitor_(visitor), kept_(kept) {}

  void add(Span span);
  void finish();

 private:
  /// Reads all but the `kept` latest.
  void read(std::size_t kept);
  void take(Span span);
  void advance(trace::Time time);

  Visitor& visitor_;
  std::size_t kept_;
  std::vector<Span> unread_;
  /// Of each part, the span that ends last.
  std::array<std::optional<Span>, kGpuParts.size()> latest_;
  trace::Time now_ = trace::Time::min();
  const Span* last_work_ = nullptr;  ///< In `latest_`: that which ends last of all.
  bool is_idle_ = false;
  std::optional<Span> ended_wait_;
};

}  // namespace optap::tools
