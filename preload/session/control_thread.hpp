/// Joins a session and, in a job with windows, executes the collector's commands.
///
/// The control thread waits for them, but only in a process that runs ops. Until its first op, and
/// again from each fork to the next op, the process is dormant: it has no thread of ours, every op
/// calls `wake_control_thread`, and the collector sets the bounds of its windows. A process that
/// cannot have a thread stays dormant.
#pragma once

#include <atomic>

namespace optap::preload {

inline constinit std::atomic<bool> is_dormant{false};

/// Sets up what every source needs, on the first call. Returns false if this process is not traced.
bool start_tracing();

/// Joins the session's collector and waits briefly for its first command. Returns false on failure.
bool join_session();

/// Executes the newest command, and starts the thread for those to come.
void wake_control_thread();

/// Keeps the process from going dormant by itself, for a source that records where no op runs.
void keep_control_thread();

/// Makes the process dormant, unless a source keeps its thread.
void stop_control_thread();

/// Turns every source off, for the rest of the session.
void stop_tracing();

/// Tells whether a session is under way here.
bool is_in_session();

}  // namespace optap::preload
