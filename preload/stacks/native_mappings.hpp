/// Says which loaded object an address lies in. Naming it is the collector's work.
#pragma once

#include <cstdint>

#include "preload/stacks/frame_table.hpp"

namespace optap::preload::native {

/// It adds a fork handler, so not while a fork is waiting for the caller.
void start_objects();

/// Before `is_ours`.
void find_our_object();

bool is_ours(std::uintptr_t address);

/// A frame with the object's path, its build id and the address within it. Code in no object has
/// only its address.
FrameText locate(std::uintptr_t address);

}  // namespace optap::preload::native
