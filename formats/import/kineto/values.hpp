/// Reads the inputs of an op from the args that torch.profiler gives it.
#pragma once

#include "formats/import/json/fields.hpp"
#include "formats/import/staging/event_sorter.hpp"

namespace optap::imports {

struct KinetoInputs {
  Field types;
  Field sizes;
  Field strides;
  Field concrete;
};

/// Writes bytes that are equal only for equal inputs, and are quicker to get than their values.
void write_key(const KinetoInputs& inputs, ByteWriter& out);
Values values_of(const KinetoInputs& inputs);

/// Gives a `record_param_comms` the values that its args were made from, if it has such args.
void restore_collective(const Field& args, ParsedOp& op);

/// Returns nothing for what is no list of whole numbers.
std::optional<trace::Extents> extents_of(const Field& list);

}  // namespace optap::imports
