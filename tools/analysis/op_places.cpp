#include "tools/analysis/op_places.hpp"

#include <string_view>
#include <utility>

namespace optap::tools {
namespace {

constexpr std::pair<std::string_view, OpKind> kKindsByPrefix[] = {
    {"enumerate(DataLoader)#", OpKind::data_loader},
    {"Optimizer.step#", OpKind::optimizer},
    {"Optimizer.zero_grad#", OpKind::optimizer},
    {trace::kEnginePrefix, OpKind::backward_node},
    {"c10d::", OpKind::collective_call},
    {"_c10d_functional::", OpKind::collective_call},
    {trace::kCollectiveRecord, OpKind::collective_call},
    {"nccl:", OpKind::collective_call},
    {"gloo:", OpKind::host_transfer},
    {"mpi:", OpKind::host_transfer},
    {"Torch-Compiled Region", OpKind::compiled_region},
    {"TorchDynamo Cache Lookup", OpKind::guard_check},
    {"_compile.compile_inner", OpKind::compilation},
};

OpKind kind_named(std::string_view name) {
  if (name == "aten::clone") return OpKind::clone;
  if (name == "aten::contiguous" || name == "aten::reshape") return OpKind::makes_contiguous;
  for (const auto& [prefix, kind] : kKindsByPrefix) {
    if (name.starts_with(prefix)) return kind;
  }
  return OpKind::plain;
}

/// Whether that op clones an input only if its strides do not suit.
bool clones_for_strides(const OpPlace& place) {
  return place.kind == OpKind::makes_contiguous || place.formula == Formula::product ||
         place.formula == Formula::product_with_sum;
}

HostPart part_of(const OpPlace& own, HostPart outer) {
  switch (own.kind) {
    case OpKind::data_loader:
      return HostPart::data;
    case OpKind::optimizer:
      return HostPart::optimizer;
    case OpKind::backward_node:
      return HostPart::backward;
    case OpKind::collective_call:
    case OpKind::host_transfer:
      return outer;
    default:
      return outer == HostPart::other && !own.is_range ? HostPart::forward : outer;
  }
}

}  // namespace

void OpPlaces::branch(std::size_t depth, const trace::Call& call) {
  static constexpr OpPlace kOutside;
  path_.resize(depth + 1);
  const OpPlace& outer = depth > 0 ? path_[depth - 1].place : kOutside;
  const OpMeaning meaning = meanings_.get(
      call.op, [&] { return OpMeaning{kind_named(call.op->name), formula_of(call.op->name)}; });
  const trace::Role role = call.op->role;
  Link& link = path_.back();
  link.op = call.op;
  link.scope = call.scope;
  OpPlace& place = link.place = {
      .kind = meaning.kind,
      .is_range =
          call.may_be_range() && role != trace::Role::aten && role != trace::Role::backward_node,
      .in_operator = outer.in_operator || (depth > 0 && !outer.is_range),
      .in_loader = outer.in_loader || outer.kind == OpKind::data_loader,
      .in_formula = outer.in_formula || outer.formula != Formula::none,
      .in_region = outer.in_region || outer.kind == OpKind::compiled_region,
      .copies = outer.copies || (meaning.kind == OpKind::clone && clones_for_strides(outer))};
  if (!place.in_formula) place.formula = meaning.formula;
  place.part = part_of(place, outer.part);
}

}  // namespace optap::tools
