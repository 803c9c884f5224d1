#include "tools/processor/tensor_identities.hpp"

#include <algorithm>
#include <string_view>

#include "formats/wire/step_rule.hpp"

namespace optap::tools {
namespace {

constexpr std::string_view kForwardGraph = "CompiledFunction";

/// A tensor with no data of its own may wrap others, which the ops inside then use.
bool shows_all_inputs(const trace::Call& call, const capture::RawOperands& inputs) {
  return call.inputs.coverage() == trace::Coverage::complete && !call.inputs.is_partial() &&
         std::ranges::none_of(inputs.tensors,
                              [](const auto& one) { return wire::without_ages(one.data) == 0; });
}

bool calls_graph(std::string_view name) {
  return name == kForwardGraph || name == "CompiledFunctionBackward" ||
         name.starts_with(wire::kCompiledRegionPrefix);
}

/// Inductor calls these with a buffer of its own as the last tensor.
bool fills_buffer(const trace::Operator& op) {
  constexpr std::string_view kProducts[] = {"aten::mm.out(", "aten::addmm.out(", "aten::bmm.out(",
                                            "aten::baddbmm.out("};
  return std::ranges::any_of(kProducts, [&](auto name) { return op.schema.starts_with(name); });
}

}  // namespace

// A storage that is known to be the same may have moved its data.
TensorIdentities::Observation TensorIdentities::storage_in(const capture::TensorAddress& address) {
  const wire::Age age = wire::storage_age(address.data);
  return {address.storage, age, age == wire::Age::unknown ? wire::without_ages(address.data) : 0};
}

// A tensor that has been given another storage without an op no longer holds what its maker wrote.
TensorIdentities::Observation TensorIdentities::tensor_in(const trace::Signature& signature,
                                                          const capture::RawOperands& operands,
                                                          std::size_t index,
                                                          std::uint64_t storage_id) {
  const capture::TensorAddress& address = operands.tensors[index];
  const wire::Age age = wire::tensor_age(address.data);
  if (age != wire::Age::unknown) return {address.impl, age, storage_id};
  const trace::Signature::TensorSlot& slot = signature.tensors()[index];
  return {address.impl, age,
          slot.form + (operands.numbers[slot.offset_number] * 0x9e3779b97f4a7c15U) +
              (storage_id * 0xc2b2ae3d27d4eb4fU)};
}

template <class Predicate>
std::uint64_t TensorIdentities::resolve(Table& table, const Observation& object,
                                        const Predicate& seems_same) {
  if (object.address == 0) return 0;
  Seen& seen = table[object.address];
  // A new object is fresh at each of its places in its first record.
  const bool is_same = object.age == wire::Age::fresh  ? seen.made == clock_
                       : object.age == wire::Age::seen ? seen.content == object.content
                                                       : seems_same(seen);
  if (seen.id == 0 || !is_same) seen = {.id = next_id_++, .made = clock_};
  seen.content = object.content;
  seen.touched = clock_;
  return seen.id;
}

void TensorIdentities::forget() {
  tensors_ = {};
  storages_ = {};
}

void TensorIdentities::begin(const trace::Call& call, const capture::RawOperands& inputs,
                             const OpState* parent, OpState& op) {
  if (std::max(tensors_.size(), storages_.size()) > kMaxTensors) forget();
  op.began = ++clock_;
  op.first_id = next_id_;
  op.name_hash = call.op->name_hash;
  op.addresses.assign(inputs.tensors.begin(), inputs.tensors.end());
  op.inputs.clear();
  op.closed = call.op->role == trace::Role::aten && shows_all_inputs(call, inputs);
  const Graph graph = parent != nullptr ? parent->graph : Graph{};
  if (!call.op->schema.empty()) {
    op.graph = {};
  } else if (calls_graph(call.op->name)) {
    op.graph = {op.began, call.op->name == kForwardGraph && shows_all_inputs(call, inputs)};
  } else {
    op.graph = graph;
  }
  // Autocast calls an op again, with casts that it may have kept from an earlier call.
  const bool confined = parent != nullptr && parent->closed && parent->name_hash != op.name_hash;
  std::uint64_t since = confined ? parent->began : 0;
  if (graph.closed) since = graph.began;

  for (std::size_t index = 0; index < inputs.tensors.size(); ++index) {
    const capture::TensorAddress& address = inputs.tensors[index];
    if (graph.began != 0 && index + 1 == inputs.tensors.size() && fills_buffer(*call.op))
      since = graph.began;
    const auto find = [&](Table& table, const Observation& object) {
      return resolve(table, object, [&](const Seen& seen) {
        return seen.content == object.content && seen.touched >= since;
      });
    };
    const std::uint64_t storage = find(storages_, storage_in(address));
    const std::uint64_t tensor = find(tensors_, tensor_in(call.inputs, inputs, index, storage));
    op.inputs.push_back({trace::TensorId{tensor}, trace::StorageId{storage}});
  }
}

std::span<const trace::TensorIdentity> TensorIdentities::end(const trace::Signature& result,
                                                             const capture::RawOperands& outputs,
                                                             const OpState& op) {
  outputs_.clear();
  ++clock_;
  for (std::size_t index = 0; index < outputs.tensors.size(); ++index) {
    const capture::TensorAddress& address = outputs.tensors[index];
    // An input lives through the op, whatever the op does to its shape or its data.
    const auto find = [&](Table& table, auto field, auto id_field, const Observation& object) {
      const auto input = std::ranges::find(op.addresses, object.address, field);
      if (input == op.addresses.end() || object.address == 0 || object.age == wire::Age::fresh) {
        return resolve(table, object, [&](const Seen& seen) {
          return seen.made > op.began && seen.content == object.content;
        });
      }
      const auto& identity = op.inputs[static_cast<std::size_t>(input - op.addresses.begin())];
      Seen& seen = table[object.address];
      seen = {static_cast<std::uint64_t>(identity.*id_field), object.content, seen.made, clock_};
      return seen.id;
    };
    const std::uint64_t storage = find(storages_, &capture::TensorAddress::storage,
                                       &trace::TensorIdentity::storage, storage_in(address));
    const std::uint64_t tensor =
        find(tensors_, &capture::TensorAddress::impl, &trace::TensorIdentity::tensor,
             tensor_in(result, outputs, index, storage));
    outputs_.push_back({trace::TensorId{tensor}, trace::StorageId{storage}});
  }
  return outputs_;
}

}  // namespace optap::tools
