#include "tools/analysis/evidence/recompiles.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <span>
#include <string_view>

#include "tools/analysis/totals/op_totals.hpp"

namespace optap::tools {
namespace {

constexpr std::chrono::milliseconds kShortestCompilation{5};
constexpr std::size_t kMostRegions = 1 << 16;
constexpr std::size_t kMostWatchedFrames = 1 << 10;
constexpr std::size_t kMostWatchedOps = 64;

/// A region's name ends in "FRAME/VERSION", where torch is recent enough to say.
bool is_later_version(std::string_view region) {
  return region.find('/') != std::string_view::npos && !region.ends_with("/0");
}

std::vector<const trace::Tensor*> tensors_of(const trace::Signature& signature) {
  std::vector<const trace::Tensor*> all;
  for (const trace::Value& value : signature.values())
    trace::for_each_tensor(value, [&](const trace::Tensor& tensor) { all.push_back(&tensor); });
  return all;
}

std::string tensor_change_text(const trace::Tensor& before, const trace::Tensor& after) {
  const auto text = [](const trace::Tensor& tensor) {
    return shapes_text({{trace::Value{tensor}}, trace::Coverage::complete});
  };
  if (text(before) == text(after))
    return fmt::format("in the strides or the device of {}", text(after));
  return fmt::format("from {} to {}", text(before), text(after));
}

}  // namespace

void Recompiles::add(const trace::Op& op, const OpClass& op_class) {
  const trace::Operator& what = *op.call->op;
  const std::pair key(op.thread.tid, op.ancestors.size());
  if (op_class.kind == OpKind::guard_check) {
    checks_[key] = {op.parent, op.begin, op.end};
    return;
  }
  // An older torch has a range around each compilation, and does not tell a first from a later one.
  if (op_class.kind == OpKind::compilation) {
    if (steps_.size() > 1) {
      recompiles.add(op.begin, op.end - op.begin, op.cause.stack);
      if (const auto check = checks_.find(key); check != checks_.end())
        check->second.is_spent = true;
    }
    return;
  }

  std::optional<GuardCheck> check;
  if (const auto node = checks_.extract(key); node && node.mapped().parent == op.parent)
    check = node.mapped();
  if (op_class.in_region)
    breaks.add(op.begin, check ? check->end - check->begin : trace::Time{}, op.cause.stack);

  // A newer one has none. It compiles between the check that fails and the new region.
  if (known_regions_.size() >= kMostRegions) known_regions_.clear();
  const bool is_new = known_regions_.insert(what.name_hash).second;
  if (is_new) end_first_run(op);
  results_.clear();
  if (is_new && check && !check->is_spent && op.begin - check->end >= kShortestCompilation &&
      is_later_version(what.name))
    recompiles.add(check->end, op.begin - check->end, op.cause.stack);
}

void Recompiles::watch_inputs(const trace::Op& op, const OpClass& op_class) {
  const std::uint64_t region = op.ancestors[op_class.region_depth].call->op->name_hash;
  if (region == latest_known_ || op_class.traces || op.call->inputs.tensors().empty()) return;
  if (known_regions_.contains(region)) {
    latest_known_ = region;
    return;
  }
  if (first_runs_.size() >= kMostWatchedFrames) first_runs_.clear();
  Inputs& inputs = first_runs_[region];
  while (!inputs.empty() && inputs.back().first >= op.begin) inputs.pop_back();
  if (inputs.size() < kMostWatchedOps) inputs.emplace_back(op.begin, op.call);
}

void Recompiles::watch_result(const trace::Op& op, const OpClass& op_class) {
  if (op_class.part != HostPart::forward && op_class.part != HostPart::data &&
      !op_class.may_be_closure)
    return;
  results_.emplace_back(op.result, op.cause.stack);
  if (results_.size() > kMostWatchedOps) results_.pop_front();
}

void Recompiles::end_first_run(const trace::Op& region) {
  const std::string& name = region.call->op->name;
  auto first_run = first_runs_.extract(region.call->op->name_hash);
  if (!first_run) return;
  if (by_frame_.size() >= kMostWatchedFrames) by_frame_.clear();
  Inputs& inputs = by_frame_[name.substr(0, name.find('/'))];
  const std::optional<std::size_t> step = steps_.at(region.begin);
  if (!inputs.empty() && step && !steps_.is_warm_up(*step) && (!change || change->tensor.empty()))
    change = change_between(inputs, first_run.mapped());
  inputs = std::move(first_run.mapped());
}

Recompiles::Change Recompiles::change_between(const Inputs& before, const Inputs& after) const {
  for (std::size_t index = 0; index < std::min(before.size(), after.size()); ++index) {
    const trace::Call& old_call = *before[index].second;
    const trace::Call& new_call = *after[index].second;
    const std::vector<const trace::Tensor*> old_tensors = tensors_of(old_call.inputs);
    const std::vector<const trace::Tensor*> new_tensors = tensors_of(new_call.inputs);
    if (old_call.op->name != new_call.op->name || old_tensors.size() != new_tensors.size()) break;
    const auto [old_tensor, new_tensor] =
        std::ranges::mismatch(old_tensors, new_tensors,
                              [](const auto* one, const auto* other) { return *one == *other; });
    if (new_tensor == new_tensors.end()) continue;
    const trace::Tensor& changed = **new_tensor;
    const auto origin = std::ranges::find_if(results_, [&](const auto& result) {
      return std::ranges::any_of(tensors_of(*result.first),
                                 [&](const trace::Tensor* tensor) { return *tensor == changed; });
    });
    return {tensor_change_text(**old_tensor, changed),
            origin != results_.end() ? origin->second : nullptr};
  }
  return {};
}

}  // namespace optap::tools
