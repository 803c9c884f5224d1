#pragma once

#include <string>
#include <string_view>

#include "formats/trace/values.hpp"

namespace optap::trace {

/// The diagnostic that says which steps a capture holds after an eviction begins with this.
inline constexpr std::string_view kEvictionWarning = "older ops were evicted, because ";

/// Says what the values lack, for formats that would show it as an empty list:
/// "input 0: sizes, strides; input 2[1]: 40 elements". `role` is "input" or "output".
std::string describe_absent(const Signature& signature, std::string_view role);

/// Sets `all` to what an op's inputs and outputs lack together. Returns whether that is anything.
inline bool join_absent(const std::string& inputs, const std::string& outputs, std::string& all) {
  if (inputs.empty() && outputs.empty()) return false;
  all.assign(inputs).append(inputs.empty() || outputs.empty() ? "" : "; ").append(outputs);
  return true;
}

}  // namespace optap::trace
