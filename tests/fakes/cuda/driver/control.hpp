// The stand-in driver offers these beyond cuda.h, and standin.py wraps them for Python.
#pragma once

#include "tests/fakes/cuda/driver/calls.hpp"

#pragma GCC visibility push(default)
extern "C" {

standin::Link* standin_link();

/// Takes the same text as the variable CUDA_STANDIN.
void standin_set(const char* settings);
std::int64_t standin_get(const char* name);
/// Reads CUPTI's clock.
std::uint64_t standin_now();

/// Both must be called before cuInit.
void standin_set_device(int ordinal, const char* name, std::size_t memory);
void standin_set_attribute(int ordinal, int attribute, int value);

/// Makes a kernel of no module.
CUfunction standin_function(const char* name, std::uint32_t registers, std::uint32_t static_shared,
                            std::uint32_t local);
/// Loads any bytes as a cubin.
void standin_load(const char* image, std::size_t size);

/// The driver calls between these two are nested in a call of the CUDA runtime.
void standin_enter_runtime(std::uint32_t cbid, const void* graph = nullptr);
void standin_leave_runtime();

/// Hands these records to CUPTI as they are. No callback is made for them.
void standin_replay(const standin::Activity* activities, std::size_t count);

/// CUPTI reports a fatal error and finalizes itself.
void standin_fail_fatally();
}
#pragma GCC visibility pop
