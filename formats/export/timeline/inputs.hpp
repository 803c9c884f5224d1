#pragma once

#include "formats/export/value_template.hpp"

namespace optap::timeline {

/// Holds the JSON lists that torch.profiler has for an op's inputs. Only `concrete` has holes.
struct InputLists {
  explicit InputLists(const trace::Signature& inputs);

  exports::ValueTemplate concrete, types, sizes, strides;
};

}  // namespace optap::timeline
