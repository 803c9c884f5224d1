#include "tools/analysis/ops/flops.hpp"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

namespace optap::tools {
namespace {

using trace::elements_of;
using Sizes = std::span<const std::int64_t>;

constexpr std::pair<std::string_view, Formula> kFormulas[] = {
    {"mm", Formula::product},
    {"bmm", Formula::product},
    {"_scaled_mm", Formula::product},
    {"addmm", Formula::product_with_sum},
    {"addmm_", Formula::product_with_sum},
    {"_addmm_activation", Formula::product_with_sum},
    {"baddbmm", Formula::product_with_sum},
    {"baddbmm_", Formula::product_with_sum},
    {"convolution", Formula::convolution},
    {"_convolution", Formula::convolution},
    {"convolution_backward", Formula::convolution_backward},
    {"_scaled_dot_product_cudnn_attention", Formula::attention},
    {"_scaled_dot_product_efficient_attention", Formula::attention},
    {"_scaled_dot_product_flash_attention", Formula::attention},
    {"_scaled_dot_product_flash_attention_for_cpu", Formula::attention},
    {"_scaled_dot_product_cudnn_attention_backward", Formula::attention_backward},
    {"_scaled_dot_product_efficient_attention_backward", Formula::attention_backward},
    {"_scaled_dot_product_flash_attention_backward", Formula::attention_backward},
    {"_scaled_dot_product_flash_attention_for_cpu_backward", Formula::attention_backward},
};

/// Reads an op's inputs by position. What is absent or of another kind reads as empty.
class Arguments {
 public:
  explicit Arguments(const trace::Op& op)
      : values_(op.call->inputs.values()), numbers_(op.inputs.numbers) {}

  /// A tensor on the meta device, such as the compiler traces with, computes nothing.
  [[nodiscard]] Sizes sizes(std::size_t index) const {
    const auto* const tensor = get<trace::Tensor>(index);
    return tensor != nullptr && tensor->sizes && tensor->device != "meta" ? *tensor->sizes
                                                                          : Sizes();
  }

  [[nodiscard]] double item_size(std::size_t index) const {
    const auto* const tensor = get<trace::Tensor>(index);
    return tensor != nullptr ? tensor->item_size : 0;
  }

  /// Returns the bytes of `count` inputs. A dimension that was expanded holds its elements once.
  [[nodiscard]] double bytes(std::size_t first, std::size_t count = 1) const {
    double sum = 0;
    for (std::size_t index = first; index < first + count; ++index) {
      const auto* const tensor = get<trace::Tensor>(index);
      if (tensor == nullptr || !tensor->sizes) continue;
      double bytes = tensor->item_size;
      for (std::size_t axis = 0; const std::int64_t size : *tensor->sizes) {
        const bool is_expanded =
            tensor->strides && axis < tensor->strides->size() && (*tensor->strides)[axis] == 0;
        bytes *= is_expanded ? 1 : static_cast<double>(size);
        ++axis;
      }
      sum += bytes;
    }
    return sum;
  }

  /// Returns whether two tensors can be multiplied. A sparse one has no storage of its own, and
  /// torch refuses dtypes that differ, except for the kinds of 8-bit float.
  [[nodiscard]] bool are_dense_and_alike(std::size_t left, std::size_t right) const {
    const auto is_dense = [](const trace::Tensor* tensor) {
      return tensor != nullptr && (tensor->has_storage || !tensor->device);
    };
    const auto* const one = get<trace::Tensor>(left);
    const auto* const other = get<trace::Tensor>(right);
    return is_dense(one) && is_dense(other) && (one->dtype == other->dtype || one->item_size <= 1);
  }

  [[nodiscard]] std::optional<bool> flag(std::size_t index) const {
    const auto* const flag = get<trace::Boolean>(index);
    return flag != nullptr ? std::optional(flag->value) : std::nullopt;
  }

  /// Returns 1 if the flag at `position` of a list is set, and else 0.
  [[nodiscard]] double set_flag(std::size_t index, std::size_t position) const {
    const auto* const list = get<trace::Sequence>(index);
    return list != nullptr && position < list->elements.size() &&
                   list->elements[position] == trace::Value{trace::Boolean{true}}
               ? 1
               : 0;
  }

  /// Reads from a list of integers, in which a single one stands for every dimension.
  [[nodiscard]] std::optional<double> along(std::size_t index, std::size_t dimension) const {
    if (get<trace::Sequence>(index) == nullptr) return std::nullopt;
    const std::size_t count = trace::numbers_in(values_[index]);
    std::size_t position = count == 1 ? 0 : dimension;
    if (position >= count) return std::nullopt;
    for (const trace::Value& earlier : values_.first(index)) position += trace::numbers_in(earlier);
    if (position >= numbers_.size()) return std::nullopt;
    return static_cast<double>(static_cast<std::int64_t>(numbers_[position]));
  }

 private:
  template <class Kind>
  [[nodiscard]] const Kind* get(std::size_t index) const {
    return index < values_.size() ? std::get_if<Kind>(&values_[index].is) : nullptr;
  }

  std::span<const trace::Value> values_;
  std::span<const std::uint64_t> numbers_;
};

double product_flops(const Arguments& arguments, std::size_t first) {
  if (!arguments.are_dense_and_alike(first, first + 1)) return 0;
  const Sizes left = arguments.sizes(first);
  const Sizes right = arguments.sizes(first + 1);
  if (left.size() < 2 || left.size() != right.size() || left.back() != right[right.size() - 2])
    return 0;
  return 2 * elements_of(left) * static_cast<double>(right.back());
}

/// Each weight is applied once at each position of `image`, in each of its samples.
double filter_flops(Sizes image, Sizes weight) {
  if (weight.size() < 3 || image.size() != weight.size()) return 0;
  return 2 * static_cast<double>(image[0]) * elements_of(image.subspan(2)) * elements_of(weight);
}

// The size of the output is worked out, since a profiler's trace has no outputs.
double convolution_flops(const Arguments& arguments) {
  enum : std::uint8_t { kInput, kWeight, kStride = 3, kPadding, kDilation, kTransposed };
  const Sizes input = arguments.sizes(kInput);
  const Sizes weight = arguments.sizes(kWeight);
  const std::optional<bool> transposed = arguments.flag(kTransposed);
  if (!transposed || weight.size() < 3 || input.size() != weight.size()) return 0;
  if (*transposed) return filter_flops(input, weight);
  double flops = 2 * static_cast<double>(input[0]) * elements_of(weight);
  for (std::size_t axis = 2; axis < input.size(); ++axis) {
    const auto stride = arguments.along(kStride, axis - 2);
    const auto padding = arguments.along(kPadding, axis - 2);
    const auto dilation = arguments.along(kDilation, axis - 2);
    if (!stride || !padding || !dilation || *stride < 1) return 0;
    const double reach = (*dilation * (static_cast<double>(weight[axis]) - 1)) + 1;
    const double room = static_cast<double>(input[axis]) + (2 * *padding) - reach;
    flops *= std::max(0.0, std::floor(room / *stride) + 1);
  }
  return flops;
}

// The gradients of the input and of the weight each cost what the convolution did.
double convolution_backward_flops(const Arguments& arguments) {
  enum : std::uint8_t { kGradient, kInput, kWeight, kTransposed = 7, kWanted = 10 };
  const std::optional<bool> transposed = arguments.flag(kTransposed);
  if (!transposed) return 0;
  return (arguments.set_flag(kWanted, 0) + arguments.set_flag(kWanted, 1)) *
         filter_flops(arguments.sizes(*transposed ? kInput : kGradient), arguments.sizes(kWeight));
}

/// Attention has `by_key` products as deep as a key, and `by_value` as deep as a value.
double attention_flops(const Arguments& arguments, std::size_t first, double by_key,
                       double by_value) {
  const Sizes query = arguments.sizes(first);
  const Sizes key = arguments.sizes(first + 1);
  const Sizes value = arguments.sizes(first + 2);
  if (query.size() < 3 || key.size() != query.size() || value.size() != query.size()) return 0;
  const double scores =
      elements_of(query.first(query.size() - 1)) * static_cast<double>(key[key.size() - 2]);
  return 2 * scores *
         ((by_key * static_cast<double>(key.back())) +
          (by_value * static_cast<double>(value.back())));
}

double apply(Formula formula, const Arguments& arguments) {
  switch (formula) {
    case Formula::product:
      return product_flops(arguments, 0);
    case Formula::product_with_sum:
      return product_flops(arguments, 1);
    case Formula::convolution:
      return convolution_flops(arguments);
    case Formula::convolution_backward:
      return convolution_backward_flops(arguments);
    case Formula::attention:
      return attention_flops(arguments, 0, 1, 1);
    case Formula::attention_backward:  // It computes the scores again.
      return attention_flops(arguments, 1, 3, 2);
    case Formula::none:
      break;
  }
  return 0;
}

double product_bytes(const Arguments& arguments, std::size_t first) {
  const Sizes left = arguments.sizes(first);
  const double result = elements_of(left.first(left.size() - 1)) *
                        static_cast<double>(arguments.sizes(first + 1).back());
  // A product of 8-bit floats has a wider result.
  return arguments.bytes(0, first + 2) + (result * std::max(arguments.item_size(first), 2.0));
}

double convolution_bytes(const Arguments& arguments, const trace::Op& op) {
  enum : std::uint8_t { kInput, kWeight, kTransposed = 6 };
  const Sizes weight = arguments.sizes(kWeight);
  // Each element of the result takes a multiply and an add for each weight of its filter.
  double result = convolution_flops(arguments) / (2 * elements_of(weight.subspan(1)));
  if (arguments.flag(kTransposed) == true) {
    const std::vector<trace::Value>& outputs = op.result->values();
    const auto* const image =
        outputs.empty() ? nullptr : std::get_if<trace::Tensor>(&outputs[0].is);
    if (image == nullptr || !image->sizes) return 0;
    result = elements_of(*image->sizes);
  }
  return arguments.bytes(0, 3) + (result * arguments.item_size(kInput));
}

double attention_result_bytes(const Arguments& arguments, std::size_t first) {
  const Sizes query = arguments.sizes(first);
  return elements_of(query.first(query.size() - 1)) *
         static_cast<double>(arguments.sizes(first + 2).back()) * arguments.item_size(first);
}

double bytes_by(Formula formula, const trace::Op& op) {
  constexpr std::size_t kWantedGradients = 10;
  const Arguments arguments(op);
  switch (formula) {
    case Formula::product:
      return product_bytes(arguments, 0);
    case Formula::product_with_sum:
      return product_bytes(arguments, 1);
    case Formula::convolution:
      return convolution_bytes(arguments, op);
    case Formula::convolution_backward:
      // The gradient of each of the input and the weight reads the other one, and is as large.
      return arguments.bytes(0) +
             (arguments.bytes(1, 2) *
              (arguments.set_flag(kWantedGradients, 0) + arguments.set_flag(kWantedGradients, 1)));
    case Formula::attention:
      return arguments.bytes(0, 3) + attention_result_bytes(arguments, 0);
    case Formula::attention_backward:
      return (2 * arguments.bytes(1, 3)) + (2 * attention_result_bytes(arguments, 1));
    case Formula::none:
      break;
  }
  return 0;
}

/// The sizes come from a file, and sums of these must stay finite.
double plausible(double amount) {
  return amount > 0 && amount < 1e30 ? amount : 0;
}

}  // namespace

Formula formula_of(std::string_view op_name) {
  constexpr std::string_view kPrefix = "aten::";
  if (!op_name.starts_with(kPrefix)) return Formula::none;
  op_name.remove_prefix(kPrefix.size());
  for (const auto& [name, formula] : kFormulas) {
    if (name == op_name) return formula;
  }
  return Formula::none;
}

std::optional<std::string> first_device(const trace::Signature& inputs) {
  const auto* const tensor =
      inputs.values().empty() ? nullptr : std::get_if<trace::Tensor>(&inputs.values()[0].is);
  return tensor != nullptr ? tensor->device : std::nullopt;
}

double flops_of(Formula formula, const trace::Op& op) {
  return plausible(apply(formula, Arguments(op)));
}

double bytes_of(Formula formula, const trace::Op& op) {
  const trace::Tensor* const operand = main_operand(formula, op.call->inputs);
  return operand != nullptr && operand->item_size > 0 ? plausible(bytes_by(formula, op)) : 0;
}

// Each kernel has its flag at another place among its arguments.
bool may_be_causal(Formula formula, const trace::Signature& inputs) {
  return (formula == Formula::attention || formula == Formula::attention_backward) &&
         std::ranges::count(inputs.values(), trace::Value{trace::Boolean{true}}) > 0;
}

const trace::Tensor* main_operand(Formula formula, const trace::Signature& inputs) {
  const std::size_t index = formula == Formula::product_with_sum ? 1 : 0;
  return index < inputs.values().size() ? std::get_if<trace::Tensor>(&inputs.values()[index].is)
                                        : nullptr;
}

}  // namespace optap::tools
