#include "preload/sources/torch/seen_objects.hpp"

#include <dlfcn.h>
#include <link.h>

#include "preload/base/symbol_loader.hpp"

namespace optap::preload {
namespace {

/// None is `final`, since a compiler may test for such a class by its table's address.
constexpr const char* kSubclassTables[] = {
    "_ZTVN2at16SparseTensorImplE",
    "_ZTVN2at19SparseCsrTensorImplE",
    "_ZTVN2at11QTensorImplE",
    "_ZTVN2at6native16NestedTensorImplE",
    "_ZTVN2at23FunctionalTensorWrapperE",
    "_ZTVN2at9functorch17BatchedTensorImplE",
    "_ZTVN2at9functorch13TensorWrapperE",
};

/// An object points past the offset to its top and its type information.
constexpr std::size_t kTableHead = 2 * sizeof(void*);

}  // namespace

void SeenObjects::start(const Layout& layout, const char* library) {
  if (class_count_ > 0) return;
  add_class(layout.tensor_table);
  add_class(layout.storage_table);
  const Symbols torch = Symbols::of_loaded(library);
  for (const char* const name : kSubclassTables) {
    if (const std::byte* start = nullptr; torch.find(start, name)) add_class(start + kTableHead);
  }
}

void SeenObjects::add_class(const std::byte* table) {
  static_assert(std::size(kSubclassTables) + 2 < std::tuple_size_v<decltype(classes_)>);
  Dl_info info{};
  void* symbol = nullptr;
  if (dladdr1(table, &info, &symbol, RTLD_DL_SYMENT) == 0 || symbol == nullptr ||
      info.dli_saddr != table - kTableHead)
    return;
  const std::size_t bytes = static_cast<const ElfW(Sym)*>(symbol)->st_size;
  if (bytes > copies_.size() - copied_bytes_) return;
  std::byte* const copy = copies_.data() + copied_bytes_;
  std::memcpy(copy, info.dli_saddr, bytes);
  copied_bytes_ += bytes;
  classes_[class_count_++] = {table, copy + kTableHead};
}

}  // namespace optap::preload
