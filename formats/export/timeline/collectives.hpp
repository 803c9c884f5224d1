#pragma once

#include "formats/base/json_writer.hpp"
#include "formats/base/text_output.hpp"
#include "formats/trace/events.hpp"

namespace optap::kineto {

/// Adds to a span's args, which must have one already.
void write_collective_args(io::TextBuffer& out, const trace::Collective& collective);
/// Likewise, if the op is about communication.
void write_collective_args(io::TextBuffer& out, const trace::Op& op);

text::JsonObject clock_json(const trace::ClockCorrection& clock);

}  // namespace optap::kineto
