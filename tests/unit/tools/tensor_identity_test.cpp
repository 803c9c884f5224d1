#include <doctest/doctest.h>

#include <deque>
#include <string>
#include <vector>

#include "tools/processor/tensor_identities.hpp"

namespace optap::test {
namespace {

using Addresses = std::vector<capture::TensorAddress>;
using Identities = std::vector<trace::TensorIdentity>;

constexpr capture::TensorAddress kWeight{1, 2, 3};
constexpr capture::TensorAddress kBuffer{4, 5, 6};
constexpr capture::TensorAddress kViewOfBuffer{7, 5, 6};
constexpr std::string_view kProduct = "aten::mm.out(Tensor self, Tensor mat2, *, Tensor(a!) out)";

/// One thread's ops, on tensors that all have the same shape.
class Flow {
 public:
  /// Takes a schema, or the name of an op that has none.
  Identities begin(std::string_view schema, const Addresses& inputs = {}) {
    const std::string name(schema.substr(0, schema.find_first_of(".(")));
    const trace::Call call{
        .op = std::make_shared<trace::Operator>(name, std::string(name != schema ? schema : "")),
        .inputs = signature_of(inputs)};
    const auto* const parent = open_.empty() ? nullptr : &open_.back();
    identities_.begin(call, operands_of(inputs), parent, open_.emplace_back());
    return open_.back().inputs;
  }

  Identities end(const Addresses& outputs = {}) {
    const auto ids = identities_.end(signature_of(outputs), operands_of(outputs), open_.back());
    open_.pop_back();
    return {ids.begin(), ids.end()};
  }

  trace::TensorIdentity make(capture::TensorAddress output, const Addresses& inputs = {}) {
    begin("aten::op()", inputs);
    return end({output})[0];
  }

  trace::TensorIdentity read(capture::TensorAddress input) {
    const trace::TensorIdentity identity = begin("aten::op()", {input})[0];
    end();
    return identity;
  }

  trace::TensorIdentity multiply_into(capture::TensorAddress out) {
    begin(kProduct, {kWeight, kWeight, out});
    return end({out})[0];
  }

 private:
  static trace::Signature signature_of(const Addresses& tensors) {
    return {std::vector<trace::Value>(tensors.size(), {trace::Tensor{}}),
            trace::Coverage::complete};
  }

  static capture::RawOperands operands_of(const Addresses& tensors) {
    static constexpr std::uint64_t kOffsets[3] = {};
    return {{kOffsets, tensors.size()}, tensors};
  }

  std::uint64_t next_id_ = 1;
  tools::TensorIdentities identities_{next_id_};
  std::deque<tools::TensorIdentities::OpState> open_;
};

bool is_same(trace::TensorIdentity one, trace::TensorIdentity other) {
  return one.tensor == other.tensor && one.storage == other.storage;
}

bool is_apart(trace::TensorIdentity one, trace::TensorIdentity other) {
  return one.tensor != other.tensor && one.storage != other.storage;
}

}  // namespace

TEST_CASE("an output at a dead tensor's addresses is new, a view shares, and in place keeps") {
  Flow flow;
  const auto dead = flow.make(kBuffer);
  const auto live = flow.make(kBuffer);
  CHECK(is_apart(live, dead));
  CHECK(is_same(flow.make(kBuffer, {kBuffer}), live));
  const auto view = flow.make(kViewOfBuffer, {kBuffer});
  CHECK(view.storage == live.storage);
  CHECK(view.tensor != live.tensor);
}

TEST_CASE("recorded ages decide, wherever the data lies and whatever the ops around suggest") {
  using enum wire::Age;
  const auto aged = [](capture::TensorAddress address, wire::Age tensor, wire::Age storage) {
    address.data = wire::with_ages(address.data, wire::pack_ages(tensor, storage));
    return address;
  };
  const capture::TensorAddress made = aged(kBuffer, fresh, fresh);
  Flow flow;
  const auto dead = flow.make(made);
  const auto live = flow.read(made);
  CHECK(is_apart(live, dead));
  CHECK(is_same(flow.read(aged({4, 5, 99}, seen, seen)), live));
  CHECK(flow.read(aged(kViewOfBuffer, fresh, seen)).storage == live.storage);

  flow.begin("CompiledFunction");
  CHECK(is_same(flow.read(aged(kBuffer, seen, seen)), live));
  const auto temporary = flow.make(made);
  const auto result = flow.end({made})[0];
  CHECK(is_apart(result, temporary));
  CHECK(is_same(flow.make(aged(kBuffer, seen, seen)), result));
  CHECK(is_apart(flow.read(aged({4, 8, 9}, seen, fresh)), result));
}

TEST_CASE("a compiled forward pass reaches nothing older than itself but its inputs") {
  Flow flow;
  const auto weight = flow.make(kWeight);
  const auto dead = flow.make(kBuffer);
  flow.begin("CompiledFunction", {kWeight});
  flow.begin("a range around the generated code");
  const auto buffer = flow.read(kBuffer);
  CHECK(is_apart(buffer, dead));
  CHECK(is_same(flow.read(kWeight), weight));
  CHECK(flow.read(kViewOfBuffer).storage == buffer.storage);
  flow.end();
  flow.end();
  CHECK(is_same(flow.read(kBuffer), buffer));
}

TEST_CASE("a custom op in a compiled forward pass may reach any tensor") {
  Flow flow;
  const auto global = flow.make(kBuffer);
  flow.begin("CompiledFunction", {kWeight});
  flow.begin("mine::op(Tensor x)", {kWeight});
  CHECK(is_same(flow.read(kBuffer), global));
}

TEST_CASE("in compiled code that lists no inputs, only what a product first fills is new") {
  for (const char* const graph : {"Torch-Compiled Region: 0/0", "CompiledFunctionBackward"}) {
    Flow flow;
    const auto weight = flow.make(kWeight);
    const auto eager = flow.make(kBuffer);
    CHECK(is_same(flow.multiply_into(kBuffer), eager));
    flow.begin(graph);
    const auto buffer = flow.multiply_into(kBuffer);
    CHECK(is_apart(buffer, eager));
    CHECK(is_same(flow.multiply_into(kBuffer), buffer));
    CHECK(is_same(flow.read(kWeight), weight));
  }
}

}  // namespace optap::test
