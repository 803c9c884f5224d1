#include "preload/sources/cuda/devices.hpp"

#include <array>
#include <utility>

#include "preload/base/symbol_loader.hpp"

namespace optap::preload {
namespace {

using wire::GpuDevice;

constexpr std::pair<std::uint64_t GpuDevice::*, CUdevice_attribute> kAttributes[] = {
    {&GpuDevice::major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
    {&GpuDevice::minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR},
    {&GpuDevice::multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
    {&GpuDevice::warp_size, CU_DEVICE_ATTRIBUTE_WARP_SIZE},
    {&GpuDevice::block_threads, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK},
    {&GpuDevice::block_registers, CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK},
    {&GpuDevice::block_shared, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK},
    {&GpuDevice::block_shared_opt_in, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN},
    {&GpuDevice::block_shared_reserved, CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK},
    {&GpuDevice::multiprocessor_threads, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR},
    {&GpuDevice::multiprocessor_registers, CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR},
    {&GpuDevice::multiprocessor_shared, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR},
};

template <class Function, class... Arguments>
bool succeeds(Function* function, Arguments... arguments) {
  return function != nullptr && function(arguments...) == CUDA_SUCCESS;
}

}  // namespace

DeviceQuery::DeviceQuery() {
  const Symbols driver = Symbols::of_loaded("libcuda.so.1");
  driver.find(count_, "cuDeviceGetCount");
  driver.find(handle_, "cuDeviceGet");
  driver.find(name_, "cuDeviceGetName");
  driver.find(memory_, "cuDeviceTotalMem_v2");
  driver.find(attribute_, "cuDeviceGetAttribute");
}

bool DeviceQuery::driver_is_running() const {
  int count = 0;
  return succeeds(count_, &count);
}

bool DeviceQuery::query(std::vector<GpuDevice>& devices) const {
  int count = 0;
  if (!succeeds(count_, &count)) return false;
  bool whole = true;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    std::optional<GpuDevice> device = describe(ordinal);
    if (device) devices.push_back(std::move(*device));
    whole = whole && device;
  }
  return whole;
}

std::optional<GpuDevice> DeviceQuery::describe(int ordinal) const {
  CUdevice handle = 0;
  std::array<char, 256> name{};
  std::size_t memory = 0;
  if (!succeeds(handle_, &handle, ordinal) ||
      !succeeds(name_, name.data(), int{name.size() - 1}, handle) ||
      !succeeds(memory_, &memory, handle)) {
    return std::nullopt;
  }
  GpuDevice device{
      .id = static_cast<std::uint64_t>(ordinal), .name = name.data(), .memory = memory};
  for (const auto& [field, attribute] : kAttributes) {
    int value = 0;
    if (!succeeds(attribute_, &value, attribute, handle)) return std::nullopt;
    device.*field = static_cast<std::uint64_t>(value);
  }
  return device;
}

}  // namespace optap::preload
