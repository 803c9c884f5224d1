#pragma once

#include <cstdint>

#include "preload/sources/torch/abi/api.hpp"
#include "preload/stacks/frame_table.hpp"

namespace optap::preload {

/// Returns `outer` with the frames of the TorchScript that the calling thread is running, if any.
/// `owner` is the module that Python called it through, or 0.
///
/// Torch offers them only as fresh vectors of strings, so this allocates at every call.
StackId add_script_frames(const TorchApi& api, FrameTable& table, StackId outer,
                          std::uint32_t owner);

}  // namespace optap::preload
