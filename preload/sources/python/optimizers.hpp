#pragma once

namespace optap::preload::python {

/// Calls `expect_optimizer` if the job has ever made an optimizer. It runs in a pending call.
void look_for_optimizer();

}  // namespace optap::preload::python
