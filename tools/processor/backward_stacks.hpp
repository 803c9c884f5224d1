#pragma once

#include <tsl/robin_map.h>

#include <cstdint>

#include "formats/trace/stacks.hpp"

namespace optap::tools {

/// Finds the stack to charge for what runs inside a backward node.
///
/// Mostly that is the stack of the node's forward op. But checkpointing runs forward code again
/// there, under the frames of `backward()`, which lack the modules that first called that code. So
/// the new frames are put on top of the forward op's, at the place where the checkpoint was taken.
class BackwardStacks {
 public:
  /// `stack` is that of something inside `node`. Returns null if the node's forward op is not
  /// known.
  trace::Stack forward_stack(const trace::Cause& node, const trace::Stack& stack);

 private:
  /// Returns copies of the frames of `stack` that are deeper than `floor`, on top of `base`.
  trace::Stack join(const trace::Stack& base, const trace::Stack& stack, std::uint32_t floor);

  tsl::robin_map<std::uint64_t, trace::Stack> joined_;  ///< The key hashes the base and the frame.
};

}  // namespace optap::tools
