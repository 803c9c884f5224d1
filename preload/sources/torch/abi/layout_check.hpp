#pragma once

#include "formats/wire/records.hpp"
#include "preload/sources/torch/abi/api.hpp"
#include "preload/sources/torch/abi/layout.hpp"

namespace optap::preload {

/// Has torch build objects with known content, and fills `layout` with the rows that read them
/// right. If some table has no such row, `facts.degraded` says which.
///
/// It runs no compute kernel and allocates no tensor data: either would make torch settle
/// things, such as its CPU dispatch level, that the job may still set.
void check_layout(const TorchApi& api, Layout& layout, wire::TorchFacts& facts);

}  // namespace optap::preload
