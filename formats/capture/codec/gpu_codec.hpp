/// Launches and GPU activities have columns of their own in a segment.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "formats/base/pointer_cache.hpp"
#include "formats/capture/codec/columns.hpp"
#include "formats/capture/codec/limits.hpp"
#include "formats/capture/codec/records.hpp"

namespace optap::capture {

/// Holds what writer and reader both remember, since fields are stored as differences.
struct GpuHistory {
  /// Calls and the rest arrive as two runs, each roughly in order.
  struct Run {
    std::uint64_t correlation = 0;
    std::uint64_t end = 0;
    std::uint64_t graph_node = 0;
  };

  Run& of(const wire::GpuShape& shape) {
    return runs[shape.kind == wire::GpuKind::event_record ? 2 : shape.is_call() ? 1 : 0];
  }

  std::array<Run, 3> runs;
  std::uint64_t launch = 0;
};

class GpuWriter {
 public:
  void launch(std::uint32_t correlation, Columns<ByteWriter>& out);
  /// Returns how many bytes of definitions that took.
  std::size_t activity(const GpuActivity& activity, Columns<ByteWriter>& out);

 private:
  GpuHistory last_;
  trace::PointerCache<trace::GpuShape, std::uint32_t> shapes_{SIZE_MAX};
};

class GpuReader {
 public:
  explicit GpuReader(DefinedMemory& memory) : memory_(memory) {}

  std::uint32_t launch(Columns<ByteReader>& in);
  /// The result is valid until the next call.
  GpuActivity activity(Columns<ByteReader>& in);

 private:
  DefinedMemory& memory_;
  GpuHistory last_;
  std::vector<trace::GpuShapePtr> shapes_;
};

}  // namespace optap::capture
