#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <tuple>

#include "formats/trace/event_sink.hpp"

namespace optap::tools {

/// Describes a user range or a step, and through `outer` those around it.
struct HostRange {
  trace::OpId op = trace::OpId::none;
  trace::OperatorPtr what;
  bool inferred = false;
  std::shared_ptr<const HostRange> outer;
  std::uint32_t depth = 0;
};
using HostRangePtr = std::shared_ptr<const HostRange>;

/// Returns `outer` itself once ranges nest deeper than anyone would look.
HostRangePtr range_inside(HostRangePtr outer, trace::OpId op, trace::OperatorPtr what,
                          bool inferred);

/// Finds how far the work of each host range reaches on each stream.
class GpuRanges {
 public:
  explicit GpuRanges(trace::EventSink& sink) : sink_(sink) {}

  void add(const HostRange* innermost, const trace::GpuActivity& work);
  void finish() { release(UINT64_MAX); }

 private:
  struct OpenRange {
    trace::GpuRange range;
    std::uint64_t touched = 0;
  };

  /// Emits the ranges that nothing has touched since `before`.
  void release(std::uint64_t before);

  trace::EventSink& sink_;
  std::map<std::tuple<trace::OpId, std::uint32_t, std::uint32_t>, OpenRange> open_ranges_;
  std::uint64_t added_ = 0;
};

}  // namespace optap::tools
