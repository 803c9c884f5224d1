#pragma once

#include "collector/control/control_server.hpp"
#include "collector/control/traced_process.hpp"

namespace optap::collector {

/// Tells where each thread of a process is, from the records so far. `origin` is an earlier sample
/// of the clock than `now`.
void tell_threads(const TracedProcess& process, capture::ClockSample origin,
                  capture::ClockSample now, Client& client);

}  // namespace optap::collector
