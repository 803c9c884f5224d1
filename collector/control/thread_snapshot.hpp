#pragma once

#include "collector/control/control_server.hpp"
#include "collector/control/traced_process.hpp"

namespace optap::collector {

/// Sends the client the ops and frames that each thread is in, by the records so far. `origin` is
/// an earlier sample of the clock than `now`.
void tell_threads(const TracedProcess& process, capture::ClockSample origin,
                  capture::ClockSample now, Client& client);

}  // namespace optap::collector
