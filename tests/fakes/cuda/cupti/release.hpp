// This brings in the real header, and names the record layouts that its release writes.
#pragma once

#pragma GCC visibility push(default)
#include <cupti.h>
#pragma GCC visibility pop

#include "tests/fakes/cuda/link.hpp"

namespace standin {

/// Returns the release whose faults are simulated.
inline std::int64_t claimed_version(const Link& link) {
  return link.cupti_version != 0 ? link.cupti_version.load() : CUPTI_API_VERSION;
}

/// NVIDIA's notes for 13.0 Update 1 list a deadlock in disabling the kernel kind.
constexpr std::int64_t kDeadlockingVersion = 130000;
/// Those for 13.1 Update 1 list wrong ids for graph launches in sessions after the first.
constexpr std::int64_t kRightGraphIdsVersion = 130101;
/// From this one on, a timestamp callback that comes late still applies to GPU work.
constexpr std::int64_t kRetimingVersion = 130303;

#if CUPTI_API_VERSION >= 130000
constexpr bool kCuda13 = true;
using KernelRecord = CUpti_ActivityKernel10;
using CopyRecord = CUpti_ActivityMemcpy6;
using SyncRecord = CUpti_ActivitySynchronization2;
using EventRecord = CUpti_ActivityCudaEvent2;
using ContextRecord = CUpti_ActivityContext3;
#else
constexpr bool kCuda13 = false;
using KernelRecord = CUpti_ActivityKernel9;
using CopyRecord = CUpti_ActivityMemcpy5;
using SyncRecord = CUpti_ActivitySynchronization;
using EventRecord = CUpti_ActivityCudaEvent;
using ContextRecord = CUpti_ActivityContext2;
#endif

}  // namespace standin
