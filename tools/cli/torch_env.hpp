#pragma once

#include "tools/cli/commands.hpp"

namespace optap::tools {

/// Adds what torch's ENABLE_PYTORCH_EXECUTION_TRACE variables ask for. Options that were given
/// win, and the job still sees the variables.
void apply_torch_switches(RunOptions& options);

}  // namespace optap::tools
