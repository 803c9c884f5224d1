#pragma once

#include <string_view>

namespace optap::preload::index {

/// Whether a `wire::TraceConfig::index_ops` holds the default ops.
bool has_defaults(std::string_view list);

/// Whether it holds this op, by its name or as one of the defaults.
bool has_op(std::string_view list, std::string_view op);

}  // namespace optap::preload::index
