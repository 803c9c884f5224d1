#pragma once

#include <tsl/robin_map.h>

#include "tools/analysis/ops/op_classifier.hpp"

namespace optap::tools {

/// Holds what the ops inside one op have shown.
struct InnerWork {
  double flops = 0;
  bool has_formula = false;
  bool is_sparse = false;
  // Only the ops directly inside it show these.
  bool delegates = false;      ///< It left all its work to them.
  bool adds_tangents = false;  ///< It did its own work, and they did that of forward-mode AD.
  bool is_meta = false;
};

/// Counts the floating-point work that an op really did. Its own shapes may not show that: vmap
/// hides a dimension, a tensor subclass works on other tensors, and a dispatch mode may do nothing.
/// So the ops inside it, which end first, add what they did to its `InnerWork`.
class FlopCounter {
 public:
  /// Returns the work of an outermost op that has a formula. It is zero for any other op, and
  /// wherever the work is not known.
  double add(const trace::Op& op, const OpClass& op_class) {
    return op_class.in_formula || op_class.formula != Formula::none ? count(op, op_class) : 0;
  }

 private:
  double count(const trace::Op& op, const OpClass& op_class);

  tsl::robin_map<trace::OpId, InnerWork> open_;  ///< These ops have not ended yet.
};

}  // namespace optap::tools
