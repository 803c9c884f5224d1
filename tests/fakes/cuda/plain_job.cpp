// A CUDA program without Python or torch. It uses only the driver API.
//
//     plain_job CUBIN KERNEL
#include <cuda.h>

#include <array>
#include <cstdio>
#include <cstdlib>

namespace {

void check(CUresult result) {
  if (result == CUDA_SUCCESS) return;
  std::printf("CUDA error %d\n", result);
  std::exit(1);
}

}  // namespace

int main(int count, char** words) {
  if (count != 3) return 2;
  CUcontext context = nullptr;
  CUmodule module = nullptr;
  CUfunction kernel = nullptr;
  CUdeviceptr memory = 0;
  check(cuInit(0));
  check(cuDevicePrimaryCtxRetain(&context, 0));
  check(cuCtxSetCurrent(context));
  check(cuModuleLoad(&module, words[1]));
  check(cuModuleGetFunction(&kernel, module, words[2]));

  std::array<unsigned, 256> values{};
  check(cuMemAlloc(&memory, sizeof values));
  check(cuMemsetD32(memory, 7, values.size()));
  std::array<void*, 1> parameters{&memory};
  check(cuLaunchKernel(kernel, 2, 1, 1, 128, 1, 1, 0, nullptr, parameters.data(), nullptr));
  check(cuMemcpyDtoH(values.data(), memory, sizeof values));
  std::printf("%u\n", values.back());
}
