#include "collector/recent_segments.hpp"

#include <algorithm>

namespace optap::collector {
namespace {

using std::chrono::nanoseconds;

constexpr int kSegmentsKept = 8;

}  // namespace

std::uint64_t RecentSegments::segment_bytes() const {
  const auto* const bytes = std::get_if<std::uint64_t>(&keep_);
  return std::min(bytes != nullptr ? *bytes / kSegmentsKept : UINT64_MAX,
                  capture::ProcessWriter::kSegmentBytes);
}

nanoseconds RecentSegments::segment_age() const {
  const auto* const time = std::get_if<nanoseconds>(&keep_);
  return time != nullptr ? *time / kSegmentsKept : nanoseconds::max();
}

void RecentSegments::add(const std::filesystem::path& path,
                         const capture::ProcessWriter::Piece& piece) {
  const nanoseconds now = wire::monotonic_now();
  const auto found = std::ranges::find(segments_.rbegin(), segments_.rend(), path, &Segment::path);
  const auto segment = found != segments_.rend()
                           ? std::prev(found.base())
                           : segments_.insert(segments_.end(), {.path = path, .last_op = now});
  segment->bytes += piece.bytes.size();
  segment->is_ended = piece.is_last;
  bytes_ += piece.bytes.size();
  if (piece.ops == 0) return;
  newest_op_ = segment->last_op = now;
  segments_.splice(segments_.end(), segments_, segment);
}

std::uint64_t RecentSegments::evict(std::uint64_t at_least) {
  const std::uint64_t before = bytes_;
  for (auto segment = segments_.begin(); segment != segments_.end();) {
    const bool is_unwanted = std::visit(
        trace::Overloaded{[&](nanoseconds time) { return segment->last_op < newest_op_ - time; },
                          [&](std::uint64_t bytes) { return bytes_ > bytes; }},
        keep_);
    if (!is_unwanted && before - bytes_ >= at_least) break;
    if (!segment->is_ended) {
      ++segment;
      continue;
    }
    std::error_code ignored;
    std::filesystem::remove(segment->path, ignored);
    bytes_ -= segment->bytes;
    segment = segments_.erase(segment);
  }
  return before - bytes_;
}

}  // namespace optap::collector
