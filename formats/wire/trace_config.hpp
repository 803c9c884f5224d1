#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace optap::wire {

inline constexpr std::uint64_t kDefaultIndexBudget = 256 << 20;

/// What is recorded beside the names and times of ops.
struct TraceConfig {
  bool arguments = true;
  bool gpu = true;
  bool python_stacks = true;
  bool native_stacks = false;
  bool python_calls = false;
  bool memory = false;
  bool nvtx = false;
  bool index_data = false;
  bool index_ranges = false;  ///< Of the integer inputs of every op.
  bool kernel_nodes = false;  ///< The launches of generated kernels, with their arguments.
  std::string index_ops;      ///< Names with commas between them. Empty for the default ones.
  /// The bytes of distinct values that a process may store in one window.
  std::uint64_t index_budget = kDefaultIndexBudget;

  bool operator==(const TraceConfig&) const = default;
};

inline constexpr std::size_t kMaxIndexOpsBytes = 2000;

/// A letter for each source that is on, then any other `index_budget` than the default after "#",
/// then any `index_ops` after "=". Captures store this too.
std::string format_sources(const TraceConfig& sources);
TraceConfig parse_trace_config(std::string_view text);

}  // namespace optap::wire
