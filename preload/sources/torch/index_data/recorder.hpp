/// Records index data, which are the values of the integer tensors that ops are given.
///
/// Reading them is the one thing that may allocate, call the driver and wait in an op's callback.
#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

#include "formats/wire/trace_config.hpp"
#include "preload/sources/torch/abi/views.hpp"

namespace optap::preload::index {

/// Points to the open window's config if that asks for values or ranges, and is null otherwise.
inline constinit std::atomic<const wire::TraceConfig*> active_config{nullptr};

inline bool is_on() {
  return active_config.load(std::memory_order_relaxed) != nullptr;
}

/// These are the `DataSource` hooks.
bool start();
void configure(const wire::TraceConfig* config);

// These come straight after the begin of their op.

/// `schema` is the op's number in the thread's `SchemaTable`, or 0.
void read_op(std::string_view name, std::uint32_t schema, ValuesView inputs);

/// `input` counts among the kernel's tensors.
void read_kernel_input(std::string_view name, std::uint64_t input, const TensorView& tensor);

}  // namespace optap::preload::index
