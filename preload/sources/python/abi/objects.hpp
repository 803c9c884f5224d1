/// Looks into Python's objects without running any code of theirs. The caller must hold the GIL.
#pragma once

#include <string>

#include "preload/sources/python/abi/views.hpp"

namespace optap::preload::python {

inline bool is_instance(const Object* object, const Object* type) {
  return object != nullptr && type != nullptr &&
         api.is_subtype(ObjectView(object).type(), type) != 0;
}

/// Returns a borrowed reference, or null if there is none or `dict` is no dict.
inline Object* item(Object* dict, const char* key) {
  return dict != nullptr ? api.dict_item(dict, key) : nullptr;
}

/// Returns null if it has none.
inline Reference own_dict(Object* object) {
  Reference dict(object != nullptr ? api.own_dict(object, nullptr) : nullptr);
  api.clear_error();
  return dict;
}

/// Returns an entry of the object's own dict, which no descriptor or hook of its class can see us
/// read.
inline Reference own_entry(Object* object, const char* name) {
  return Reference::to(item(own_dict(object).get(), name));
}

/// Returns a global of a module that has been imported, or null.
inline Reference global_of(const char* module, const char* name) {
  return own_entry(item(api.modules(), module), name);
}

/// Returns "" for anything but a str.
inline std::string text_of(const Object* object) {
  return is_instance(object, api.text_type) ? TextView(object).utf8() : "";
}

template <class Take>
void for_each_entry(Object* dict, const Take& take) {
  Object* key = nullptr;
  Object* value = nullptr;
  for (std::ptrdiff_t position = 0;
       dict != nullptr && api.dict_next(dict, &position, &key, &value) != 0;)
    take(key, value);
}

/// Visits the elements of a tuple or a list. Anything else has none.
template <class Take>
void for_each_element(Object* sequence, const Take& take) {
  const bool is_tuple = is_instance(sequence, api.tuple_type);
  if (!is_tuple && !is_instance(sequence, api.list_type)) return;
  for (std::ptrdiff_t index = 0; index < (is_tuple ? api.tuple_size : api.list_size)(sequence);
       ++index)
    take((is_tuple ? api.tuple_item : api.list_item)(sequence, index));
}

}  // namespace optap::preload::python
