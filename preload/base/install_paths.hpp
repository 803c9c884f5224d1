#pragma once

#include <string>

#include "formats/wire/install_paths.hpp"
#include "preload/base/loaded_objects.hpp"

namespace optap::preload {

/// This library's file, whatever link it was loaded through, or "" if it has gone.
inline std::string own_file() {
  return real_path(object_holding(reinterpret_cast<const void*>(&own_file)));
}

}  // namespace optap::preload
