#pragma once

#include <string>

namespace optap::preload {

/// Opens the copy of CUPTI that the job has, or would load later. Loading any other could break its
/// `import torch`. Returns null, with the reason in `error`, if there is none.
void* open_cupti(std::string& error);

/// Such a copy must not be called at all. Where the driver lacks what CUPTI 13.2 needs, any call
/// overflows the stack, even cuptiGetVersion.
bool is_newer_than_driver(void* cupti);

/// Returns the function `name` that a call from `caller` would have reached without optap, or null.
void* find_cupti_function(const char* name, const void* caller);

}  // namespace optap::preload
