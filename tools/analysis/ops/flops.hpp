/// Counts the FLOPs of matrix products, convolutions and attention from their shapes.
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

}  // namespace optap::tools
