/// Finds modules without running any of the job's code. Only with the GIL.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "preload/sources/python/abi/api.hpp"

namespace optap::preload::python {

/// The modules in the locals of every thread, outermost frames first, and then those in the
/// globals of the main script.
std::vector<Reference> find_modules_in_reach();

/// With their names.
std::vector<std::pair<std::string, Reference>> children_of(Object* module);

}  // namespace optap::preload::python
