/// The thread that waits for the collector's orders. A job without windows has none.
#pragma once

namespace optap::preload {

/// Once, before all else: a forked child joins as a process of its own. False if that cannot be.
bool watch_forks();

/// Joins the session's collector, and waits briefly for its first order. False if it could not.
bool start_orders();

/// Whether a session is under way here: its thread, or a window that lasts to the end.
bool is_in_session();

}  // namespace optap::preload
