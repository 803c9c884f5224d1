#pragma once

#include "formats/base/text_output.hpp"
#include "formats/trace/events.hpp"

namespace optap::et {

/// Adds to the attrs of a node, which must have one already, if its op is about communication.
void write_collective_attrs(io::TextOutput& out, const trace::Op& op);

}  // namespace optap::et
