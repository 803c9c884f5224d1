#pragma once

#include <vector>

#include "formats/control/messages.hpp"
#include "tools/control/discovery.hpp"

namespace optap::tools {

/// Fixes the first step and the number of steps for all nodes of one job, far enough ahead for each
/// to hear of it in time. It changes nothing unless the nodes step together.
control::When at_same_steps(const std::vector<RunningJob>& nodes, control::When when);

}  // namespace optap::tools
