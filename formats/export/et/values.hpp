#pragma once

#include "formats/export/value_template.hpp"
#include "formats/trace/values.hpp"

namespace optap::et {

enum class List : std::uint8_t { values, shapes, types, strides };

/// Adds one list with an entry for each value. Only that of the values has holes.
void add_list_of(exports::ValueTemplate& out, const trace::Signature& signature, List which);

/// Adds a node's `inputs` or `outputs` object: parallel lists of values, shapes, types, strides.
void add_values(exports::ValueTemplate& out, const trace::Signature& signature);

}  // namespace optap::et
