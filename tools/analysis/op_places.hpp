/// What an op's name and the ops around it mean to an analysis.
#pragma once

#include <cstdint>
#include <vector>

#include "formats/trace/events.hpp"
#include "formats/trace/memo.hpp"
#include "tools/analysis/breakdown.hpp"
#include "tools/analysis/flops.hpp"

namespace optap::tools {

enum class OpKind : std::uint8_t {
  plain,
  data_loader,
  optimizer,
  backward_node,
  collective_call,
  host_transfer,  ///< A collective's work, where the host does it.
  clone,
  makes_contiguous,
  compiled_region,
  guard_check,
  compilation,
};

struct OpPlace {
  OpKind kind = OpKind::plain;
  Formula formula = Formula::none;  ///< None inside an op that has one, so that work counts once.
  HostPart part = HostPart::other;
  bool is_range = false;
  bool in_operator = false;  ///< Some op around it is not a range.
  bool in_loader = false;
  bool in_formula = false;
  bool in_region = false;
  bool copies = false;  ///< It is, or is part of, a copy that strides made necessary.
};

struct OpMeaning {
  OpKind kind = OpKind::plain;
  Formula formula = Formula::none;
};

class OpPlaces {
 public:
  OpPlace of(const trace::Op& op) {
    const std::size_t depth = op.ancestors.size();
    if (depth == 0) return inside({}, nullptr, *op.call);
    if (depth > parents_.size()) parents_.resize(depth);
    Parent& parent = parents_[depth - 1];
    if (parent.id != op.parent || op.parent == trace::OpId::none) parent = {op.parent, around(op)};
    return inside(parent.place, op.ancestors.back().call, *op.call);
  }

 private:
  struct Parent {
    trace::OpId id = trace::OpId::none;
    OpPlace place;
  };

  /// That of its innermost ancestor.
  OpPlace around(const trace::Op& op);
  /// `parent` is null for an outermost op.
  OpPlace inside(const OpPlace& outer, const trace::Call* parent, const trace::Call& call);

  trace::Memo<trace::Operator, OpMeaning> meanings_;
  std::vector<Parent> parents_;  ///< The latest at each depth.
};

}  // namespace optap::tools
