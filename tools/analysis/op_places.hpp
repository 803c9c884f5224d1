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
  /// It lasts until the next call.
  const OpPlace& of(const trace::Op& op) {
    std::size_t depth = 0;
    for (const trace::Ancestor& ancestor : op.ancestors) follow(depth++, *ancestor.call);
    follow(depth, *op.call);
    return path_[depth].place;
  }

 private:
  struct Link {
    trace::OperatorPtr op;
    trace::Scope scope{};
    OpPlace place;
  };

  /// Makes `call` the link at `depth`. Mostly it is that already.
  void follow(std::size_t depth, const trace::Call& call) {
    if (depth >= path_.size() || path_[depth].op != call.op || path_[depth].scope != call.scope)
      branch(depth, call);
  }
  void branch(std::size_t depth, const trace::Call& call);

  trace::Memo<trace::Operator, OpMeaning> meanings_;
  std::vector<Link> path_;  ///< From an outermost op inwards, as last seen.
};

}  // namespace optap::tools
