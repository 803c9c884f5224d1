#pragma once

#include <string>
#include <string_view>

#include "formats/trace/values.hpp"

namespace optap::trace {

/// How the problem begins that says which steps a capture holds after an eviction.
inline constexpr std::string_view kEvictionWarning = "older ops were evicted, because ";

/// Appends to `text` what the values lack, for formats that would show it as an empty list:
/// "input 0: sizes, strides; input 2[1]: 40 elements". `role` is "input" or "output".
void describe_absent(const Signature& signature, std::string_view role, std::string& text);

}  // namespace optap::trace
