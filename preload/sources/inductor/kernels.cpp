#include "preload/sources/inductor/kernels.hpp"

#include "preload/base/loaded_objects.hpp"
#include "preload/sources/python/abi/objects.hpp"

namespace optap::preload::generated {
namespace {

using python::api;
using python::is_instance;
using python::Object;
using python::own_entry;
using python::Reference;
using python::text_of;

/// A kernel that comes ready compiled from a warm cache is never written to its file. But its
/// launcher can load it again, through a closure over `partial(load, name, source)`.
std::string source_held_by(Object* launcher) {
  const Reference reload = own_entry(launcher, "_reload_kernel");
  const Reference partial_class = python::global_of("functools", "partial");
  std::string source;
  if (!is_instance(reload.get(), api.function_type)) return source;
  python::for_each_element(api.closure_of(reload.get()), [&](Object* cell) {
    const Reference held(api.cell_value(cell));
    if (!held || python::ObjectView(held.get()).type() != partial_class.get()) return;
    python::for_each_element(Reference(api.attribute(held.get(), "args")).get(), [&](Object* one) {
      if (std::string text = text_of(one); text.find("@triton.jit") != std::string::npos)
        source = std::move(text);
    });
  });
  api.clear_error();
  return source;
}

}  // namespace

Reference triton_launcher_class() {
  return python::global_of("torch._inductor.runtime.triton_heuristics", "CachingAutotuner");
}

const SourceFile* keep_triton_source(Object* launcher) {
  const std::string path = text_of(own_entry(launcher, "filename").get());
  if (path.empty()) return nullptr;
  return &keep_source(path, [launcher] { return source_held_by(launcher); });
}

std::string cpp_source_of(Object* function) {
  constexpr std::string_view kLibrary = ".so";
  if (!is_instance(function, api.builtin_type)) return {};
  Object* const module = python::CallableView(function).self();
  if (!is_instance(module, api.module_type)) return {};
  std::string path = text_of(own_entry(module, "__file__").get());
  if (!path.ends_with(kLibrary) || !wire::is_inductors(file_name(path))) return {};
  path.resize(path.size() - kLibrary.size());
  return path + ".cpp";
}

}  // namespace optap::preload::generated
