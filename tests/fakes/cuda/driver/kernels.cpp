// This file loads modules and launches their kernels. It reads cubins without optap's reader, which
// the tests compare with what this driver reports.
#include "tests/fakes/cuda/driver/kernels.hpp"

#include <cuda_occupancy.h>
#include <elf.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <iterator>

#include "tests/fakes/cuda/driver/devices.hpp"
#include "tests/fakes/cuda/driver/streams.hpp"

namespace standin {
namespace {

template <typename Value>
Value at(const char* image, std::size_t offset) {
  Value value;
  std::memcpy(&value, image + offset, sizeof value);
  return value;
}

/// Reads a cubin that nvcc made. Like the real cuModuleLoadData, this takes it on trust.
class Cubin {
 public:
  explicit Cubin(const char* image) : image_(image), header_(at<Elf64_Ehdr>(image, 0)) {}

  [[nodiscard]] std::size_t size() const {
    return std::max(header_.e_shoff + (header_.e_shnum * sizeof(Elf64_Shdr)),
                    header_.e_phoff + (header_.e_phnum * sizeof(Elf64_Phdr)));
  }

  /// Returns false if the cubin has no kernel of the function's name.
  bool describe(CUfunc_st& function) const {
    if (section(".text." + function.name).sh_size == 0) return false;
    function.registers = attribute(function.name, 0x2f);
    function.local = attribute(function.name, 0x11);
    const std::uint32_t bytes = section(".nv.shared." + function.name).sh_size;
    const unsigned sm = header_.e_flags >> (header_.e_ident[EI_ABIVERSION] >= 8 ? 8 : 0) & 0xff;
    function.static_shared = sm >= 90 && bytes >= 1024 ? bytes - 1024 : bytes;
    return true;
  }

 private:
  [[nodiscard]] Elf64_Shdr section_at(std::size_t index) const {
    return at<Elf64_Shdr>(image_, header_.e_shoff + (index * sizeof(Elf64_Shdr)));
  }

  [[nodiscard]] Elf64_Shdr section(const std::string& name) const {
    const char* names = image_ + section_at(header_.e_shstrndx).sh_offset;
    for (std::size_t index = 0; index < header_.e_shnum; ++index) {
      if (name == names + section_at(index).sh_name) return section_at(index);
    }
    return {};
  }

  [[nodiscard]] std::uint32_t attribute(const std::string& kernel, std::uint8_t wanted) const {
    const Elf64_Shdr info = section(".nv.info");
    const Elf64_Shdr symbols = section(".symtab");
    const char* names = image_ + section_at(symbols.sh_link).sh_offset;
    for (std::size_t entry = info.sh_offset; entry < info.sh_offset + info.sh_size; entry += 4) {
      if (image_[entry] != 4) continue;
      if (at<std::uint8_t>(image_, entry + 1) == wanted) {
        const std::size_t symbol = at<std::uint32_t>(image_, entry + 4) * sizeof(Elf64_Sym);
        if (kernel == names + at<Elf64_Sym>(image_, symbols.sh_offset + symbol).st_name) {
          return at<std::uint32_t>(image_, entry + 8);
        }
      }
      entry += at<std::uint16_t>(image_, entry + 2);
    }
    return 0;
  }

  const char* image_;
  Elf64_Ehdr header_;
};

void announce(CUmod_st& module) {
  static std::atomic<std::uint32_t> last_module;
  std::call_once(module.announced, [&] {
    if (Observer* observer = shared().observer)
      observer->module_loaded(++last_module, module.image);
  });
}

CUresult load_cubin(CUmodule* module, const char* image) {
  if (std::strncmp(image, ELFMAG, SELFMAG) != 0) return CUDA_ERROR_INVALID_IMAGE;
  *module = load_module({image, Cubin(image).size()});
  return CUDA_SUCCESS;
}

CUresult launch(const CUfunc_st& function, const CUlaunchConfig& config) {
  if (function.module != nullptr) announce(*function.module);
  Activity work{.name = function.name.c_str(),
                .kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                .registers = function.registers,
                .static_shared = function.static_shared,
                .dynamic_shared = config.sharedMemBytes,
                .local = function.local,
                .grid = {config.gridDimX, config.gridDimY, config.gridDimZ},
                .block = {config.blockDimX, config.blockDimY, config.blockDimZ}};
  for (const CUlaunchAttribute& attribute : std::span(config.attrs, config.numAttrs)) {
    if (attribute.id != CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) continue;
    const auto& cluster = attribute.value.clusterDim;
    work.cluster = {cluster.x, cluster.y, cluster.z};
  }
  return submit(config.hStream, work, shared().kernel_ns);
}

CUresult resident_blocks(int* blocks, const CUfunc_st& function, int threads, std::size_t dynamic) {
  const auto& has = device_at(current_device()).attributes;
  cudaOccDeviceProp device;
  device.computeMajor = has.at(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  device.computeMinor = has.at(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  device.maxThreadsPerBlock = has.at(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  device.maxThreadsPerMultiprocessor = has.at(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
  device.regsPerBlock = has.at(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK);
  device.regsPerMultiprocessor = has.at(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR);
  device.warpSize = has.at(CU_DEVICE_ATTRIBUTE_WARP_SIZE);
  device.sharedMemPerBlock = has.at(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK);
  device.sharedMemPerMultiprocessor =
      has.at(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
  device.numSms = has.at(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  device.sharedMemPerBlockOptin = has.at(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  device.reservedSharedMemPerBlock = has.at(CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK);

  cudaOccFuncAttributes kernel;
  kernel.maxThreadsPerBlock = device.maxThreadsPerBlock;
  kernel.numRegs = static_cast<int>(function.registers);
  kernel.sharedSizeBytes = function.static_shared;
  kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
  kernel.maxDynamicSharedSizeBytes = dynamic;

  const cudaOccDeviceState state;
  cudaOccResult result{};
  const cudaOccError error =
      cudaOccMaxActiveBlocksPerMultiprocessor(&result, &device, &kernel, &state, threads, dynamic);
  *blocks = result.activeBlocksPerMultiprocessor;
  return error == CUDA_OCC_SUCCESS ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

CUmodule load_module(std::span<const char> image) {
  auto* module = new CUmod_st{.image = {image.begin(), image.end()}};
  if (shared().lazy == 0) announce(*module);
  return module;
}

}  // namespace standin

using namespace standin;

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  DRIVER_CALL(cuModuleLoadData, { return load_cubin(module, static_cast<const char*>(image)); });
}

CUresult cuModuleLoad(CUmodule* module, const char* path) {
  DRIVER_CALL(cuModuleLoad, {
    std::ifstream file(path, std::ios::binary);
    if (!file) return CUDA_ERROR_FILE_NOT_FOUND;
    return load_cubin(module, std::string(std::istreambuf_iterator<char>(file), {}).c_str());
  });
}

CUresult cuModuleUnload(CUmodule /*module*/) {
  DRIVER_CALL(cuModuleUnload, {});
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  DRIVER_CALL(cuModuleGetFunction, {
    CUfunc_st found{.name = name, .module = module};
    if (!Cubin(module->image.data()).describe(found)) return CUDA_ERROR_NOT_FOUND;
    *function = new CUfunc_st(found);
    return CUDA_SUCCESS;
  });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  DRIVER_CALL(cuFuncGetAttribute, {
    if (attribute == CU_FUNC_ATTRIBUTE_NUM_REGS) {
      *value = static_cast<int>(function->registers);
    } else if (attribute == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES) {
      *value = static_cast<int>(function->static_shared);
    } else if (attribute == CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES) {
      *value = static_cast<int>(function->local);
    } else {
      return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
  });
}

CUresult cuFuncSetAttribute(CUfunction /*function*/, CUfunction_attribute /*attribute*/,
                            int /*value*/) {
  DRIVER_CALL(cuFuncSetAttribute, {});
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction function, int threads,
                                                     std::size_t dynamic_shared) {
  DRIVER_CALL(cuOccupancyMaxActiveBlocksPerMultiprocessor,
              { return resident_blocks(blocks, *function, threads, dynamic_shared); });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z,
                        unsigned dynamic_shared, CUstream stream, void** /*parameters*/,
                        void** /*extra*/) {
  DRIVER_CALL(cuLaunchKernel, {
    return launch(*function,
                  {grid_x, grid_y, grid_z, block_x, block_y, block_z, dynamic_shared, stream});
  });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** /*parameters*/,
                          void** /*extra*/) {
  DRIVER_CALL(cuLaunchKernelEx, { return launch(*function, *config); });
}
