#include "preload/core/loaded_objects.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <memory>

namespace optap::preload {
namespace {

/// In the library or any that it needs.
void* find_in_loaded(const char* library, const char* name) {
  void* const handle = *library != '\0' ? dlopen(library, RTLD_NOLOAD | RTLD_LAZY) : nullptr;
  if (handle == nullptr) return nullptr;
  void* const function = dlsym(handle, name);
  dlclose(handle);
  return function;
}

}  // namespace

std::string real_path(const char* path) {
  const std::unique_ptr<char, void (*)(void*)> whole(realpath(path, nullptr), std::free);
  return whole ? whole.get() : "";
}

void* find_hidden_function(const char* name, const void* caller,
                           std::initializer_list<const char*> libraries) {
  void* function = find_in_loaded(object_holding(caller), name);
  if (function == nullptr) function = dlsym(RTLD_NEXT, name);
  for (const char* const library : libraries) {
    if (function == nullptr) function = find_in_loaded(library, name);
  }
  dlerror();  // A failed look-up is not the job's to find.
  return function;
}

}  // namespace optap::preload
