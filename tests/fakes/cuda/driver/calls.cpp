#include "tests/fakes/cuda/driver/calls.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <thread>

namespace standin {
namespace {

std::atomic<bool> ready;
thread_local std::array<Call, 4> calls;
thread_local std::size_t depth = 0;

void inject() {
  const char* path = std::getenv("CUDA_INJECTION64_PATH");
  void* library = path != nullptr && *path != '\0' ? dlopen(path, RTLD_NOW) : nullptr;
  void* entry = library != nullptr ? dlsym(library, "InitializeInjection") : nullptr;
  if (entry == nullptr) return;
  ++shared().injections;
  const Inside inside(shared(), Place::kInjection);
  reinterpret_cast<int (*)()>(entry)();
}

void initialize() {
  // CUDA does not survive a fork.
  pthread_atfork(nullptr, nullptr, [] { ready = false; });
  inject();
  std::this_thread::sleep_for(std::chrono::milliseconds(shared().init_ms));
  ready = true;
}

}  // namespace

void forbid_in_callbacks(const char* function) {
  const Place place = shared().place();
  if (place == Place::kInjection) refuse(function, "a CUDA call inside InitializeInjection");
  if (place != Place::kOutside) refuse(function, "a CUDA call inside a CUPTI callback");
}

bool initialized() {
  return ready;
}

void enter(CUpti_CallbackDomain domain, std::uint32_t cbid, const void* graph) {
  const auto correlation =
      depth > 0 ? calls[0].correlation : static_cast<std::uint32_t>(shared().correlation++);
  Call& call = calls.at(depth++) = {
      .domain = domain, .cbid = cbid, .correlation = correlation, .graph = graph};
  if (Observer* observer = shared().observer) observer->enter(call);
}

void leave(CUresult result) {
  Call& call = calls.at(--depth);
  call.result = result;
  if (Observer* observer = shared().observer) observer->leave(call);
}

void report(Activity activity) {
  activity.correlation = calls[0].correlation;
  if (Observer* observer = shared().observer) observer->record(activity);
}

}  // namespace standin

CUresult cuInit(unsigned /*flags*/) {
  standin::forbid_in_callbacks("cuInit");
  static std::once_flag once;
  std::call_once(once, standin::initialize);
  return standin::initialized() ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuDriverGetVersion(int* version) {
  standin::forbid_in_callbacks("cuDriverGetVersion");
  if (standin::shared().fails("cuDriverGetVersion")) return CUDA_ERROR_UNKNOWN;
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** name) {
  thread_local std::string text;
  text = "CUDA_ERROR_" + std::to_string(error);
  *name = error == CUDA_SUCCESS ? "CUDA_SUCCESS" : text.c_str();
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  return cuGetErrorName(error, text);
}
