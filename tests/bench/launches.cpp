// The job of gpu.py. For each line "[N]" it launches N kernels on the stand-in, and answers with
// the nanoseconds a launch, then the records and the nanoseconds spent decoding them so far.
//
// The first argument is its core. With a second it is its own CUPTI client, one that asks for what
// optap asks for and does nothing with it. That is the floor: what CUPTI charges any such tracer.
#include <sched.h>

#include <iostream>
#include <thread>

#include "tests/fakes/cuda/driver/control.hpp"

namespace {

constexpr std::size_t kBufferSize = 1 << 20;

void start_floor() {
  CUpti_SubscriberHandle subscriber = nullptr;
  cuptiSubscribe(
      &subscriber, [](void*, CUpti_CallbackDomain, CUpti_CallbackId, const void*) {}, nullptr);
  cuptiSetThreadIdType(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM);
  cuptiActivityRegisterCallbacks(
      [](std::uint8_t** buffer, std::size_t* size, std::size_t* max_records) {
        *buffer = static_cast<std::uint8_t*>(std::malloc(kBufferSize));
        *size = kBufferSize;
        *max_records = 0;
      },
      [](CUcontext, std::uint32_t, std::uint8_t* buffer, std::size_t, std::size_t) {
        std::free(buffer);
      });
  for (const CUpti_ActivityKind kind : {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                                        CUPTI_ACTIVITY_KIND_RUNTIME, CUPTI_ACTIVITY_KIND_DRIVER}) {
    cuptiActivityEnable(kind);
  }
  cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_RUNTIME_API,
                      CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000);
  cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API,
                      CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel);
  std::thread([] {
    while (true) {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      cuptiActivityFlushAll(0);
    }
  }).detach();
}

/// Their names are as long as those of torch's kernels.
std::array<CUfunction, 64> make_kernels() {
  std::array<CUfunction, 64> kernels{};
  int number = 0;
  for (CUfunction& kernel : kernels) {
    kernel = standin_function((std::string(200, 'k') + std::to_string(++number)).c_str(), 32, 0, 0);
  }
  return kernels;
}

double time_launches(std::span<const CUfunction> kernels, std::size_t count) {
  const std::uint64_t begin = standin::nanoseconds(CLOCK_MONOTONIC);
  for (std::size_t index = 0; index < count; ++index) {
    standin_enter_runtime(CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000);
    cuLaunchKernel(kernels[index % kernels.size()], 1 + (index % 3), 1, 1, 128, 1, 1, 0, nullptr,
                   nullptr, nullptr);
    standin_leave_runtime();
  }
  return static_cast<double>(standin::nanoseconds(CLOCK_MONOTONIC) - begin) /
         static_cast<double>(count);
}

/// The threads that were started earlier stay on the other core.
void pin(int core) {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  CPU_SET(core, &cores);
  sched_setaffinity(0, sizeof cores, &cores);
}

}  // namespace

int main(int count, char** words) {
  CUcontext context = nullptr;
  cuInit(0);
  if (count > 2) start_floor();
  cuDevicePrimaryCtxRetain(&context, 0);
  cuCtxSetCurrent(context);
  pin(static_cast<int>(std::strtol(words[1], nullptr, 10)));

  const auto kernels = make_kernels();
  for (std::string line; std::getline(std::cin, line);) {
    const double each = time_launches(kernels, std::strtoul(&line[1], nullptr, 10));
    while (standin_get("pending") > 0) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    std::cout << '[' << each << ',' << standin_get("delivered") << ','
              << standin_get("completion_ns") << "]\n"
              << std::flush;
  }
  if (count > 2) std::_Exit(0);  // Its flusher has no way to stop.
}
