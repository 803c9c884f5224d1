#pragma once

#include <cstddef>
#include <cstring>

namespace optap::preload {

/// Holds the address of an object whose type we cannot name. Views of such objects derive from it.
class OpaqueView {
 public:
  explicit OpaqueView(const void* address) : address_(static_cast<const std::byte*>(address)) {}

  [[nodiscard]] const std::byte* address() const { return address_; }

 protected:
  template <class Field>
  [[nodiscard]] Field read(std::size_t offset) const {
    Field field;
    std::memcpy(static_cast<void*>(&field), address_ + offset,
                sizeof(Field));  // NOLINT(*-sizeof-expression)
    return field;
  }

  /// Stores atomically, so that another thread sees the old pointer or the new.
  template <class Pointer>
  void write(std::size_t offset, Pointer pointer) const {
    __atomic_store_n(reinterpret_cast<Pointer*>(const_cast<std::byte*>(address_) + offset), pointer,
                     __ATOMIC_RELEASE);
  }

  [[nodiscard]] const std::byte* pointer(std::size_t offset) const {
    return read<const std::byte*>(offset);
  }

 private:
  const std::byte* address_;
};

}  // namespace optap::preload
