#pragma once

#include <optional>
#include <string_view>

#include "formats/import/event_sorter.hpp"
#include "formats/import/json/fields.hpp"

namespace optap::imports {

/// Knows Kineto's old and new categories. Both kinds of wait are a `sync` here.
std::optional<wire::GpuKind> gpu_kind_of(std::string_view category);

/// Adds the work on a device, or the call on the host, that a span stands for. Returns false for a
/// call without a correlation id.
bool add_gpu_event(wire::GpuKind kind, std::string_view name, const Field& args, Event event,
                   const Field& pid, EventSorter& events);

}  // namespace optap::imports
