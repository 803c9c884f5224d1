#pragma once

#include <string_view>

#include "tests/fakes/cuda/link.hpp"

namespace standin {

/// Starts with the settings in the variable CUDA_STANDIN.
Link& shared();

/// Applies "name=value,name=value".
void apply_settings(std::string_view text);

Values::Value& value_named(std::string_view name);

}  // namespace standin
