#include "formats/trace/values.hpp"

#include <fmt/format.h>

#include <functional>
#include <numeric>
#include <utility>

#include "formats/trace/hash.hpp"
#include "formats/wire/call_rule.hpp"
#include "formats/wire/step_rule.hpp"

namespace optap::trace {
namespace {

/// Torch's DeviceType indexes this.
constexpr std::string_view kDeviceTypes[] = {
    "cpu",  "cuda", "mkldnn", "opengl", "opencl", "ideep", "hip",
    "fpga", "maia", "xla",    "vulkan", "metal",  "xpu",   "mps",
    "meta", "hpu",  "ve",     "lazy",   "ipu",    "mtia",  "privateuseone"};

std::uint64_t form_of(const Tensor& tensor) {
  std::uint64_t hash = mix(0, tensor.dtype);
  if (tensor.device) hash = mix(hash, *tensor.device);
  if (tensor.sizes) hash = mix(hash, *tensor.sizes);
  if (tensor.strides) hash = mix(hash, *tensor.strides);
  return hash;
}

std::size_t sum(const Sequence& list, std::size_t (*count)(const Value&)) {
  std::size_t total = 0;
  for (const Value& element : list.elements) total += count(element);
  return total;
}

Role role_of(std::string_view name) {
  if (name.starts_with("aten::")) return Role::aten;
  if (name.starts_with(kEnginePrefix)) return Role::backward_node;
  if (name.starts_with(wire::kOptimizerStepPrefix)) return Role::optimizer_step;
  return name.starts_with(kStepPrefix) ? Role::step : Role::other;
}

ShapeRole shape_role_of(std::string_view name) {
  using enum ShapeRole;
  constexpr std::pair<std::string_view, ShapeRole> kRoles[] = {
      {"aten::embedding", embedding},
      {"aten::scaled_dot_product_attention", attention},
      {"aten::_softmax", scores},
      {"aten::_masked_softmax", scores},
      {"aten::convolution", convolution},
      {"aten::linear", linear},
      {"aten::mm", product},
      {"aten::addmm", product},
      {"aten::nll_loss_forward", loss},
      {"aten::nll_loss2d_forward", loss},
      {"aten::binary_cross_entropy", loss},
      {"aten::binary_cross_entropy_with_logits", loss}};
  for (const auto& [op, role] : kRoles) {
    if (name == op) return role;
  }
  if (wire::selects(name)) return selection;
  if (name.starts_with("aten::_scaled_dot_product_") && !name.ends_with("backward"))
    return attention;
  if (name.starts_with("aten::")) return name.ends_with("_loss") ? loss : none;
  const auto has = [name](std::string_view part) { return name.find(part) != name.npos; };
  return has("::") && (has("attention") || has("attn")) ? custom_attention : none;
}

}  // namespace

double elements_of(std::span<const std::int64_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), 1.0, std::multiplies<double>());
}

std::string device_name(std::int8_t type, std::int8_t index) {
  const auto number = static_cast<std::uint8_t>(type);
  const std::string name = number < std::size(kDeviceTypes) ? std::string(kDeviceTypes[number])
                                                            : fmt::format("device{}", number);
  return index < 0 ? name : fmt::format("{}:{}", name, index);
}

bool Sequence::operator==(const Sequence& other) const = default;

std::size_t numbers_in(const Value& value) {
  if (const auto* const list = std::get_if<Sequence>(&value.is)) return sum(*list, numbers_in);
  if (const auto* const number = std::get_if<Number>(&value.is))
    return number->kind == Number::Kind::complex ? 2 : 1;
  return tensors_in(value);
}

std::size_t tensors_in(const Value& value) {
  if (const auto* const list = std::get_if<Sequence>(&value.is)) return sum(*list, tensors_in);
  return std::holds_alternative<Tensor>(value.is) ? 1 : 0;
}

Signature::Signature(std::vector<Value> values, Coverage coverage)
    : coverage_(coverage), partial_(coverage == Coverage::lost), values_(std::move(values)) {
  for (const Value& value : values_) index(value);
}

void Signature::index(const Value& value) {
  ++weight_;
  std::visit(
      Overloaded{
          [&](const Number& number) {
            number_count_ += number.kind == Number::Kind::complex ? 2 : 1;
          },
          [&](const Tensor& tensor) { tensors_.push_back({form_of(tensor), number_count_++}); },
          [&](const Text& text) {
            partial_ |= text.cut != 0;
            weight_ += text.bytes.size() / sizeof(Value);
          },
          [&](const Sequence& sequence) {
            partial_ |= sequence.cut != 0;
            for (const Value& element : sequence.elements) index(element);
          },
          [](const auto&) {},
      },
      value.is);
}

Operator::Operator(std::string operator_name, std::string operator_schema)
    : name_hash(mix(0, operator_name)),
      role(role_of(operator_name)),
      shape_role(shape_role_of(operator_name)),
      in_place(role == Role::aten && operator_name.ends_with('_')),
      name(std::move(operator_name)),
      schema(std::move(operator_schema)) {}

CallPtr bare_range(std::string name) {
  return std::make_shared<Call>(Call{.op = std::make_shared<Operator>(std::move(name), ""),
                                     .scope = Scope::user,
                                     .inputs = *no_values()});
}

SignaturePtr no_values(Coverage coverage) {
  return std::make_shared<Signature>(std::vector<Value>{}, coverage);
}

}  // namespace optap::trace
