#include "tests/fakes/cuda/cupti/callers.hpp"

#include <dlfcn.h>
#include <execinfo.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "preload/base/loaded_objects.hpp"

namespace standin {
namespace {

std::uintptr_t exit_begin = 0;
std::size_t exit_size = 0;

std::string_view library_of(const void* code) {
  return optap::preload::file_name(optap::preload::object_holding(code));
}

template <typename Test>
bool any_frame(Test test) {
  std::array<void*, 24> frames{};
  const int count = backtrace(frames.data(), frames.size());
  // A call that does not return may be its function's last instruction.
  return std::any_of(frames.begin(), frames.begin() + count,
                     [&](void* frame) { return test(static_cast<const char*>(frame) - 1); });
}

}  // namespace

void prepare_stack_walks() {
  Dl_info found{};
  void* symbol = nullptr;
  dladdr1(dlsym(RTLD_NEXT, "exit"), &found, &symbol, RTLD_DL_SYMENT);
  exit_begin = reinterpret_cast<std::uintptr_t>(found.dli_saddr);
  exit_size = static_cast<const ElfW(Sym)*>(symbol)->st_size;
  exiting();  // The first walk loads the unwinder.
}

bool profiler_on_stack() {
  return any_frame([](const void* code) { return library_of(code) == "libjob_profiler.so"; });
}

bool ctypes_on_stack() {
  return any_frame([](const void* code) { return library_of(code).starts_with("libffi"); });
}

bool exiting() {
  return any_frame([](const void* code) {
    return reinterpret_cast<std::uintptr_t>(code) - exit_begin < exit_size;
  });
}

}  // namespace standin
