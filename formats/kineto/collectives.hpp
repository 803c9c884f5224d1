#pragma once

#include "formats/io/text_output.hpp"
#include "formats/trace/collective.hpp"

namespace optap::kineto {

/// Adds to a span's args, which must have one already.
void write_collective_args(io::TextOutput& out, const trace::Collective& collective);

}  // namespace optap::kineto
