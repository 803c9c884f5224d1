#pragma once

#include <initializer_list>
#include <string_view>

namespace optap::preload {

/// Writes one line to the job's standard error, past its stdio buffers.
void warn(std::initializer_list<std::string_view> parts);

/// From here on `warn` writes only to the file that is standard error now.
void remember_standard_error();

}  // namespace optap::preload
