/// These functions route the calls that the job makes into CUPTI through optap.
///
/// The preload's exports catch a library that is linked against CUPTI. They miss `dlsym`, which
/// ctypes uses, and every caller that was bound before an attach. So optap also changes the
/// addresses in CUPTI's table of symbols, and those that the loader has copied out of it. No code
/// is changed, and no page's protection.
#pragma once

#include <cupti.h>

#include <array>
#include <cstdint>

namespace optap::preload {

/// Says what an intercepted function means for sharing CUPTI.
enum class CuptiEntry : std::uint8_t {
  subscribe,
  set_thread_ids,
  set_attribute,
  register_clock,
  register_buffers,
  enable,
  disable,
  filter_call,
  other,  ///< optap cannot follow what the caller does from here on.
};

/// Holds one call of the job's. Each intercepted function takes at most four integers or pointers.
struct InterceptedCall {
  using Arguments = std::array<std::uintptr_t, 4>;
  using Function = CUptiResult (*)(std::uintptr_t, std::uintptr_t, std::uintptr_t, std::uintptr_t);

  CuptiEntry entry{};
  void* function = nullptr;  ///< This is CUPTI's own function.
  Arguments arguments{};

  [[nodiscard]] CUptiResult pass_on() const {
    return reinterpret_cast<Function>(function)(arguments[0], arguments[1], arguments[2],
                                                arguments[3]);
  }
};

using CallHandler = CUptiResult (*)(const InterceptedCall& call);

/// Has later look-ups in the copy of CUPTI that holds `address` lead to `handler`, which is always
/// the same. It does not call the loader, so CUPTI may still be starting.
void intercept_lookups(const void* address, CallHandler handler);

/// Does the same, also for the libraries that are bound to that copy already. Returns false if the
/// system does not let a process write to its own memory through /proc.
bool intercept_calls(const void* address, CallHandler handler);

/// Returns CUPTI's own function for whatever a look-up has given.
void* unintercepted(void* function);

}  // namespace optap::preload
