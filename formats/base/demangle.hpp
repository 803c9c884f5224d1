#pragma once

#include <string>

namespace optap::text {

/// Returns a C++ symbol as its source spells it. Any other name comes back as it is.
std::string demangled(const std::string& symbol);

}  // namespace optap::text
