#include "collector/scan/loop_finder.hpp"

#include <tuple>
#include <utility>

namespace optap::collector {
namespace {

constexpr std::size_t kMostLoopNames = 4096;
constexpr std::uint64_t kFewestRepeats = 2;

}  // namespace

void LoopFinder::add(const trace::Operator& op) {
  ++ops_;
  if (by_name_.size() == kMostLoopNames && !by_name_.contains(op.name_hash)) return;
  Rhythm& rhythm = by_name_[op.name_hash];
  const std::uint64_t gap = ops_ - std::exchange(rhythm.last, ops_);
  if (++rhythm.marker.calls == 1) {
    rhythm.marker.name = op.name;
  } else if (std::exchange(rhythm.gap, gap) == gap) {
    ++rhythm.repeats;
    rhythm.covered += gap;
  }
}

std::optional<LoopMarker> LoopFinder::marker() const {
  // An op of each layer has a rhythm too, but a shorter one.
  const auto rank = [](const Rhythm& rhythm) {
    return std::tuple(rhythm.covered / rhythm.repeats, rhythm.last);
  };
  const Rhythm* best = nullptr;
  for (const auto& [name, rhythm] : by_name_) {
    const bool is_loop = rhythm.repeats >= kFewestRepeats && rhythm.covered >= ops_ / 4;
    if (is_loop && (best == nullptr || rank(rhythm) > rank(*best))) best = &rhythm;
  }
  return best != nullptr ? std::optional(best->marker) : std::nullopt;
}

}  // namespace optap::collector
