#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "formats/base/json_writer.hpp"
#include "formats/trace/event_sink.hpp"
#include "tools/report/bins.hpp"

namespace optap::report {

/// Follows how much each process had allocated on each device, over time.
class MemoryCurves final
    : public trace::Ignoring<trace::Thread, trace::Op, trace::Gap, trace::FrameSpan,
                             trace::TrackEvent, trace::GpuActivity, trace::GpuRange,
                             trace::Resource, trace::RunEnd> {
 public:
  void on_process(const trace::Process& process) override { process_ = process; }
  void on_allocation(const trace::Allocation& allocation) override;
  void on_process_end() override;

  /// Keeps the highest curves. A bin is [least, most, most reserved], or null between windows.
  [[nodiscard]] text::Json json(std::size_t bytes) const;

 private:
  struct Level {
    std::uint64_t least = 0;
    std::uint64_t most = 0;
    std::uint64_t most_reserved = 0;
    std::uint64_t last = 0;
    std::uint64_t last_reserved = 0;

    void merge(const Level& later) {
      *this = {std::min(least, later.least), std::max(most, later.most),
               std::max(most_reserved, later.most_reserved), later.last, later.last_reserved};
    }
  };
  using Levels = Bins<Level, 1024>;

  struct Curve {
    std::uint64_t peak = 0;
    text::JsonObject json;
  };

  [[nodiscard]] Curve curve_of(const std::string& device, const Levels& levels) const;

  trace::Process process_;
  std::map<std::pair<std::int8_t, std::int8_t>, Levels> devices_;
  std::vector<Curve> curves_;
};

}  // namespace optap::report
