#pragma once

#include <tsl/robin_map.h>

#include <cstdint>
#include <memory>
#include <utility>

#include "formats/trace/gpu.hpp"

namespace optap::tools {

/// Remembers which op each node of a process's CUDA graphs was captured from. The work of a replay
/// names a node of the instantiated graph, which is a copy.
class GraphNodes {
 public:
  void add(trace::CapturedOp captured) {
    const std::uint64_t node = captured.node;
    put(node, std::make_shared<const trace::CapturedOp>(std::move(captured)));
  }

  void copy(std::uint64_t original, std::uint64_t node) {
    if (const auto found = by_node_.find(original); found != by_node_.end()) {
      put(node, found->second);
    } else {
      by_node_.erase(node);
    }
  }

  /// Returns null for a node whose capture is not on record.
  [[nodiscard]] const trace::CapturedOp* find(std::uint64_t node) const {
    const auto found = by_node_.find(node);
    return found != by_node_.end() ? found->second.get() : nullptr;
  }

 private:
  /// A job that captures without end forgets its graphs at this many nodes.
  static constexpr std::size_t kMostNodes = 1 << 20;

  void put(std::uint64_t node, std::shared_ptr<const trace::CapturedOp> captured) {
    if (by_node_.size() >= kMostNodes) by_node_.clear();
    by_node_[node] = std::move(captured);
  }

  tsl::robin_map<std::uint64_t, std::shared_ptr<const trace::CapturedOp>> by_node_;
};

}  // namespace optap::tools
