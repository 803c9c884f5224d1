#pragma once

#include <vector>

#include "formats/control/messages.hpp"
#include "tools/control/discovery.hpp"

namespace optap::tools {

/// For several collectors of one job: names the first step and the number of steps outright, far
/// enough ahead for every node to hear of it in time. It changes nothing unless they step together.
control::When at_same_steps(const std::vector<RunningJob>& nodes, control::When when);

}  // namespace optap::tools
