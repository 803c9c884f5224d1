#pragma once

#include "formats/io/text_output.hpp"
#include "formats/trace/collective.hpp"

namespace optap::et {

/// Adds to a node's attrs, which must have one already.
void write_collective_attrs(io::TextOutput& out, const trace::Collective& collective);

}  // namespace optap::et
