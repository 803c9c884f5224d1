/// Tells the kernels that move data between ranks from those that compute, by their names.
#pragma once

#include <optional>
#include <string_view>

#include "formats/trace/collective.hpp"

namespace optap::trace {

/// This is a row of the table of communication kernels. Its patterns are those of a shell.
struct CommKernel {
  const char* scope;                   ///< It matches the named namespaces, as in "a::b".
  const char* function;                ///< It matches the name without template arguments.
  std::optional<CollectiveKind> kind;  ///< It is absent if the name does not tell it.
};

/// Returns null for a kernel that computes. The name may be mangled or not.
const CommKernel* find_comm_kernel(std::string_view name);

}  // namespace optap::trace
