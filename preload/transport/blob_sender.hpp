#pragma once

#include <string_view>

#include "preload/transport/ring_writer.hpp"

namespace optap::preload {

/// Gives the capture bytes to keep under their `wire::content_id`, in a window or not. False if
/// there was no room for them on the way.
bool hand_over_content(RingWriter& ring, std::string_view bytes);

}  // namespace optap::preload
