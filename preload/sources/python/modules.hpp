/// Tells instances of nn.Module apart, and finds where each stands in its model.
///
/// An op sees only an address, and numbers it. The path needs the GIL, so a pending call finds it
/// soon after, and from then on a weak reference reports when the address is given up.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>

#include "preload/base/address_hash.hpp"
#include "preload/sources/python/abi/api.hpp"

namespace optap::preload::python {

/// Rises when the module at an address, or at another with the same hash, may have been replaced.
/// Jobs that make a module for one call thus keep all their other stacks.
inline std::atomic<std::uint16_t>& generation_of(const Object* module) {
  static constinit std::array<std::atomic<std::uint16_t>, 1 << 12> counts{};
  return counts[address_hash<12>(module)];
}

/// Must be called even in a process without Python.
void start_modules();

/// Returns the number of a module that one of the calling thread's frames holds.
std::uint32_t identify_module(Object* module);

/// Returns the number of a module inside TorchScript, which has no Python object.
std::uint32_t number_script_module(std::uint32_t owner, const std::string& path);

/// Tells whether the module at the first address is known to be inside the model at the second.
bool is_part_of_model(std::uintptr_t part, std::uintptr_t model);

/// Runs in a pending call.
void name_modules();

}  // namespace optap::preload::python
