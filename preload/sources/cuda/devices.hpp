#pragma once

#include <cuda.h>

#include <optional>
#include <vector>

#include "formats/wire/metadata_records.hpp"

namespace optap::preload {

/// Asks the driver about its devices. It makes no context.
class DeviceQuery {
 public:
  /// Finds the functions now, so that `query` does not need the loader's lock. A profiler that
  /// starts in a library's constructor holds that lock while it waits for us.
  DeviceQuery();

  /// Returns false before cuInit, and in a child that was forked after it. It starts nothing.
  [[nodiscard]] bool driver_is_running() const;

  /// Returns false if it left any device out. It needs a started driver, and no CUPTI callback may
  /// call it.
  bool query(std::vector<wire::GpuDevice>& devices) const;

 private:
  [[nodiscard]] std::optional<wire::GpuDevice> describe(int ordinal) const;

  decltype(&cuDeviceGetCount) count_ = nullptr;
  decltype(&cuDeviceGet) handle_ = nullptr;
  decltype(&cuDeviceGetName) name_ = nullptr;
  decltype(&cuDeviceTotalMem_v2) memory_ = nullptr;
  decltype(&cuDeviceGetAttribute) attribute_ = nullptr;
};

}  // namespace optap::preload
