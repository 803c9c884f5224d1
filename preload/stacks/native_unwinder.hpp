/// Reads the calling thread's native stack, through a libunwind that only we can see.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "preload/stacks/frame_table.hpp"

namespace optap::preload::native {

void start();

/// Returns once no thread is in libunwind. It says so if native stacks had been on.
void stop(std::string_view reason);
bool is_on();

/// Finds the return addresses, innermost first. There are none if native stacks are off.
void find_addresses(std::vector<void*>& addresses);

/// Returns the frames behind what `find_addresses` has just given, outermost first and without
/// ours. Their `stack_address` takes a second, slower walk. Returns nothing while the process
/// forks.
std::optional<std::vector<FrameText>> describe(std::span<void* const> addresses,
                                               bool with_stack_addresses);

}  // namespace optap::preload::native
