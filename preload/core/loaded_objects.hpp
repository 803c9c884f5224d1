#pragma once

#include <link.h>

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>

namespace optap::preload {

/// What follows the last slash.
inline std::string_view file_name(std::string_view path) {
  path.remove_prefix(path.rfind('/') + 1);
  return path;
}

/// The path of the first loaded object that `matches`, or "".
template <class Predicate>
const char* find_object(const Predicate& matches) {
  struct Search {
    const Predicate* matches;
    const char* path;
  } search{&matches, ""};
  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t, void* data) {
        auto& state = *static_cast<Search*>(data);
        if (!(*state.matches)(*object)) return 0;
        state.path = object->dlpi_name;
        return 1;
      },
      &search);
  return search.path;
}

/// The path of the first loaded library whose file name starts with `prefix`, or "".
inline const char* find_library(std::string_view prefix) {
  return find_object([prefix](const dl_phdr_info& object) {
    return file_name(object.dlpi_name).starts_with(prefix);
  });
}

inline bool holds(const dl_phdr_info& object, std::uintptr_t address) {
  return std::ranges::any_of(std::span(object.dlpi_phdr, object.dlpi_phnum), [&](const auto& part) {
    return part.p_type == PT_LOAD && address - object.dlpi_addr - part.p_vaddr < part.p_memsz;
  });
}

/// Its path. That of the program itself is "".
inline const char* object_holding(const void* address) {
  return find_object([address](const dl_phdr_info& object) {
    return holds(object, reinterpret_cast<std::uintptr_t>(address));
  });
}

/// The absolute path without links, or "" if it leads nowhere.
std::string real_path(const char* path);

/// The function `name` that a call from `caller` would have reached, had we not exported one of
/// that name. Failing that, the one in any of `libraries` that is loaded, or null.
void* find_hidden_function(const char* name, const void* caller,
                           std::initializer_list<const char*> libraries);

}  // namespace optap::preload
