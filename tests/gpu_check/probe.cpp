// A bare CUPTI client for CUDA_INJECTION64_PATH. It shares no code with optap, so it shows what
// CUPTI does and costs by itself.
//
// PROBE_MODE    subscribed: nothing more     kernels: their records alone     all: every kind
//               paused: all, then off again  record: all, saving buffers, names and cubins
// PROBE_CUPTI   the library, unless the job has one loaded
// PROBE_FOLDER  gets probe.log, with a name and a number a line, and whatever is saved
#include <cupti.h>
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <thread>

namespace {

using namespace std::chrono_literals;

constexpr std::size_t kBufferBytes = 4 << 20;
constexpr std::array kKinds = {
    CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
    CUPTI_ACTIVITY_KIND_MEMCPY2,           CUPTI_ACTIVITY_KIND_MEMSET,
    CUPTI_ACTIVITY_KIND_RUNTIME,           CUPTI_ACTIVITY_KIND_DRIVER,
    CUPTI_ACTIVITY_KIND_SYNCHRONIZATION,
};

struct Probe {
  std::string mode;
  std::filesystem::path folder;
  void* library = nullptr;
  std::mutex files;
  std::atomic<long> buffers, kernels, graph_kernels, untimed, dropped, modules, modules_profiled;
  std::mutex flushing;
  std::condition_variable wake;
  bool ending = false;
  std::thread flusher;
};

/// The probe is never destroyed, as CUPTI may call back during exit.
Probe& probe() {
  static auto* const only = new Probe;
  return *only;
}

void append(const std::string& file, std::string_view bytes) {
  const std::scoped_lock lock(probe().files);
  std::ofstream(probe().folder / file, std::ios::app | std::ios::binary) << bytes;
}

void log(const std::string& name, long value) {
  append("probe.log", name + " " + std::to_string(value) + "\n");
}

/// CUPTI_ERROR_NOT_SUPPORTED stands for a function that the library lacks.
template <class Function, class... Arguments>
CUptiResult call(const char* name, Arguments... arguments) {
  auto* const function = reinterpret_cast<Function*>(dlsym(probe().library, name));
  return function == nullptr ? CUPTI_ERROR_NOT_SUPPORTED : function(arguments...);
}

#define CALL(function, ...) call<decltype(function)>(#function, __VA_ARGS__)
#define LOGGED(function, ...) log(#function "(" #__VA_ARGS__ ")", CALL(function, __VA_ARGS__))

void lend_buffer(std::uint8_t** buffer, std::size_t* size, std::size_t* most_records) {
  *buffer = new std::uint8_t[kBufferBytes];
  *size = kBufferBytes;
  *most_records = 0;
}

void count(const CUpti_ActivityKernel9& kernel) {
  ++probe().kernels;
  if (kernel.graphId != 0) ++probe().graph_kernels;
  if (kernel.start == 0 || kernel.end < kernel.start) ++probe().untimed;
}

void take_buffer(CUcontext context, std::uint32_t stream, std::uint8_t* buffer, std::size_t,
                 std::size_t used) {
  static auto* const next_record = reinterpret_cast<decltype(&cuptiActivityGetNextRecord)>(
      dlsym(probe().library, "cuptiActivityGetNextRecord"));
  const bool saving = probe().mode == "record";
  std::string names;
  for (CUpti_Activity* record = nullptr; next_record(buffer, used, &record) == CUPTI_SUCCESS;) {
    if (record->kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) continue;
    const auto& kernel = *reinterpret_cast<const CUpti_ActivityKernel9*>(record);
    count(kernel);
    if (saving && kernel.name != nullptr) {
      names += std::to_string(reinterpret_cast<std::uint8_t*>(record) - buffer);
      names.append(" ").append(kernel.name).append("\n");
    }
  }
  const std::string stem = "buffer-" + std::to_string(probe().buffers++);
  if (saving) {
    append(stem + ".bin", {reinterpret_cast<const char*>(buffer), used});
    append(stem + ".names", names);
  }
  delete[] buffer;
  std::size_t dropped = 0;
  CALL(cuptiActivityGetNumDroppedRecords, context, stream, &dropped);
  probe().dropped += static_cast<long>(dropped);
}

void on_resource(void*, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
  if (domain != CUPTI_CB_DOMAIN_RESOURCE) return;
  if (id == CUPTI_CBID_RESOURCE_MODULE_PROFILED) ++probe().modules_profiled;
  if (id != CUPTI_CBID_RESOURCE_MODULE_LOADED) return;
  const auto& module = *static_cast<const CUpti_ModuleResourceData*>(
      static_cast<const CUpti_ResourceData*>(data)->resourceDescriptor);
  append("module-" + std::to_string(probe().modules++) + ".cubin",
         {module.pCubin, module.cubinSize});
}

std::span<const CUpti_ActivityKind> kinds() {
  return std::span(kKinds).first(probe().mode == "kernels" ? 1 : kKinds.size());
}

void enable() {
  for (const CUpti_ActivityKind kind : kinds()) {
    log("cuptiActivityEnable(" + std::to_string(kind) + ")", CALL(cuptiActivityEnable, kind));
  }
  if (kinds().size() == 1) return;
  // Torch makes these calls around each launch, and no tracer records them. CUDA 12.4 cannot mute.
  CALL(cuptiActivityEnableRuntimeApi, CUPTI_RUNTIME_TRACE_CBID_cudaGetDevice_v3020, 0);
  CALL(cuptiActivityEnableRuntimeApi, CUPTI_RUNTIME_TRACE_CBID_cudaGetLastError_v3020, 0);
  CALL(cuptiActivityEnableDriverApi, CUPTI_DRIVER_TRACE_CBID_cuCtxGetCurrent, 0);
  CALL(cuptiActivityEnableDriverApi, CUPTI_DRIVER_TRACE_CBID_cuKernelGetAttribute, 0);
  CALL(cuptiActivityEnableDriverApi, CUPTI_DRIVER_TRACE_CBID_cuDevicePrimaryCtxGetState, 0);
}

void disable() {
  for (const CUpti_ActivityKind kind : kinds()) {
    log("cuptiActivityDisable(" + std::to_string(kind) + ")", CALL(cuptiActivityDisable, kind));
  }
}

void flush_until_exit() {
  std::chrono::nanoseconds slowest{};
  std::unique_lock lock(probe().flushing);
  while (!probe().wake.wait_for(lock, 100ms, [] { return probe().ending; })) {
    const auto start = std::chrono::steady_clock::now();
    const CUptiResult status = CALL(cuptiActivityFlushAll, 0);
    slowest = std::max(slowest, std::chrono::steady_clock::now() - start);
    if (status != CUPTI_SUCCESS) log("cuptiActivityFlushAll(0)", status);
  }
  log("slowest_flush_ns", slowest.count());
}

void finish() {
  {
    const std::scoped_lock lock(probe().flushing);
    probe().ending = true;
  }
  probe().wake.notify_one();
  probe().flusher.join();
  LOGGED(cuptiActivityFlushAll, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  log("kernels", probe().kernels);
  log("graph_kernels", probe().graph_kernels);
  log("untimed", probe().untimed);
  log("dropped", probe().dropped);
  log("modules_profiled", probe().modules_profiled);
}

void* open_cupti() {
  for (const char* name : {"libcupti.so.13", "libcupti.so.12"}) {
    if (void* const loaded = dlopen(name, RTLD_NOW | RTLD_NOLOAD)) return loaded;
  }
  return dlopen(std::getenv("PROBE_CUPTI"), RTLD_NOW);
}

void start() {
  std::uint32_t version = 0;
  LOGGED(cuptiGetVersion, &version);
  log("version", version);
  CUpti_SubscriberHandle subscriber = nullptr;
  const CUptiResult subscribed = CALL(cuptiSubscribe, &subscriber, on_resource, nullptr);
  log("cuptiSubscribe()", subscribed);
  if (subscribed != CUPTI_SUCCESS || probe().mode == "subscribed") return;

  LOGGED(cuptiSetThreadIdType, CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM);
  LOGGED(cuptiActivityRegisterCallbacks, lend_buffer, take_buffer);
  if (probe().mode == "record") {
    constexpr auto kDomain = CUPTI_CB_DOMAIN_RESOURCE;
    LOGGED(cuptiEnableCallback, 1, subscriber, kDomain, CUPTI_CBID_RESOURCE_MODULE_LOADED);
    log("module_profiled_status",
        CALL(cuptiEnableCallback, 1, subscriber, kDomain, CUPTI_CBID_RESOURCE_MODULE_PROFILED));
    LOGGED(cuptiActivityEnable, CUPTI_ACTIVITY_KIND_OVERHEAD);
    LOGGED(cuptiActivityEnable, CUPTI_ACTIVITY_KIND_DEVICE);
    LOGGED(cuptiActivityEnable, CUPTI_ACTIVITY_KIND_CONTEXT);
  }
  enable();
  if (probe().mode == "paused") disable();
  probe().flusher = std::thread(flush_until_exit);
  std::atexit(finish);
}

}  // namespace

extern "C" {

// NOLINTNEXTLINE(readability-identifier-naming): the driver looks for this name.
int InitializeInjection() {
  probe().mode = std::getenv("PROBE_MODE");
  probe().folder = std::getenv("PROBE_FOLDER");
  log("injections", 1);
  if (probe().library != nullptr) return 1;
  probe().library = open_cupti();
  log("dlopen(PROBE_CUPTI)", probe().library == nullptr ? 1 : 0);
  if (probe().library != nullptr) start();
  return 1;
}

void probe_pause() {
  disable();
}

void probe_resume() {
  enable();
}

}  // extern "C"
