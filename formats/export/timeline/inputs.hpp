#pragma once

#include "formats/export/value_template.hpp"
#include "formats/trace/values.hpp"

namespace optap::kineto {

/// Adds the members of `args` that describe an op's inputs, each after a comma.
void add_inputs(text::ValueTemplate& out, const trace::Signature& inputs);

}  // namespace optap::kineto
