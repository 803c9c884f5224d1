#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "formats/base/pointer_cache.hpp"
#include "formats/base/text_output.hpp"
#include "formats/export/timeline/timeline_sink.hpp"

namespace optap::kineto {

/// Writes the GPU events of one process after another.
class GpuSpans {
 public:
  explicit GpuSpans(TimelineSink& timeline) : timeline_(timeline) {}

  void start_process(const trace::Process& process);
  void write(const trace::GpuActivity& activity);
  void write(const trace::GpuRange& range);

 private:
  /// The text of an event that depends only on its shape.
  struct ShapeText {
    Label label;
    std::string args;
  };

  static ShapeText text_of(const trace::GpuActivity& activity);
  Track stream_track(std::uint32_t device, std::uint32_t stream);

  TimelineSink& timeline_;
  io::TextBuffer own_args_;
  trace::Process process_;
  std::map<std::uint32_t, std::int64_t> device_pids_;
  std::int64_t spare_pids_ = 0;
  std::set<Track> named_;
  trace::PointerCache<trace::GpuShape, ShapeText> texts_;
};

}  // namespace optap::kineto
