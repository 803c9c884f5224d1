#pragma once

#include <chrono>
#include <cstdint>

namespace optap::trace {

/// Times are on the traced host's monotonic clock.
using Time = std::chrono::nanoseconds;

/// Names an op, a step or the root of a thread. It is unique in a run, and all exports agree.
enum class OpId : std::uint64_t { none = 0, process = 1 };

/// These two are drawn from one counter, which starts above every `OpId`.
enum class TensorId : std::uint64_t { none = 0 };
enum class StorageId : std::uint64_t { none = 0 };

}  // namespace optap::trace
