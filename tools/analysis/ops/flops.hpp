/// Floating-point operations of matrix products, convolutions and attention, from their shapes.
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

/// That of the first input, if it is a tensor and its device is known.
std::optional<std::string> first_device(const trace::Signature& inputs);

/// A multiply and an add count as two. Zero if what it takes was not recorded, or does not fit.
double flops_of(Formula formula, const trace::Op& op);

}  // namespace optap::tools
