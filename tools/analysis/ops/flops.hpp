/// Counts the FLOPs and bytes of matrix products, convolutions and attention from their shapes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "formats/trace/events.hpp"

namespace optap::tools {

enum class Formula : std::uint8_t {
  none,
  product,
  product_with_sum,
  convolution,
  convolution_backward,
  attention,
  attention_backward
};

Formula formula_of(std::string_view op_name);

/// Returns the device of the first input, if that is a tensor whose device is known.
std::optional<std::string> first_device(const trace::Signature& inputs);

/// A multiply and an add count as two. Returns zero if the inputs were not recorded or do not fit.
double flops_of(Formula formula, const trace::Op& op);

/// Returns the bytes of the op's operands and results, which it must read or write once at least.
/// It needs an op whose FLOPs are known, and returns zero if the sizes of its elements are not.
double bytes_of(Formula formula, const trace::Op& op);

/// Tells whether the op is attention whose kernel may skip half of the FLOPs that are counted.
bool may_be_causal(Formula formula, const trace::Signature& inputs);

/// Returns the first factor or image among the inputs, or null.
const trace::Tensor* main_operand(Formula formula, const trace::Signature& inputs);

}  // namespace optap::tools
