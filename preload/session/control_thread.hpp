/// Follows the collector's orders, in a job with windows.
///
/// A thread waits for them, but only in a process that runs ops. Until its first op, and again from
/// each fork to the next op, the process is dormant: it has no thread of ours, every op calls
/// `wake_control_thread`, and the collector sets the edges of its windows. One that cannot have a
/// thread stays so.
#pragma once

#include <atomic>

namespace optap::preload {

inline constinit std::atomic<bool> is_dormant{false};

/// Sets up what every source needs, on the first call. Returns false if this process is not traced.
bool start_tracing();

/// Joins the session's collector, and waits briefly for its first order. False if it could not.
bool join_session();

/// Carries out the newest order, and starts the thread for those to come.
void wake_control_thread();

/// For a source that records where no op runs. The process then never goes dormant by itself.
void keep_thread();

/// Makes the process dormant, unless a source keeps its thread.
void stop_control_thread();

/// Turns every source off, for the rest of the session.
void stop_tracing();

/// Whether a session is under way here.
bool is_in_session();

}  // namespace optap::preload
