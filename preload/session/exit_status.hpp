#pragma once

namespace optap::preload {

/// Has the process tell the status that it gives to exit(). Only its parent could learn that
/// otherwise, and the parent is often not optap. Call it once in each session.
void watch_exit();

}  // namespace optap::preload
