#include "preload/sources/inductor/launch_wrappers.hpp"

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "preload/sources/inductor/kernel_event.hpp"
#include "preload/sources/inductor/source_files.hpp"
#include "preload/sources/python/abi/objects.hpp"

namespace optap::preload::inductor {
namespace {

using python::api;
using python::is_instance;
using python::item;
using python::Object;
using python::own_entry;
using python::Reference;
using python::text_of;

std::vector<Object*> elements_of(Object* tuple) {
  std::vector<Object*> elements;
  elements.reserve(static_cast<std::size_t>(api.tuple_size(tuple)) + 1);
  python::for_each_element(tuple, [&](Object* element) { elements.push_back(element); });
  return elements;
}

/// Neither it nor its objects are ever freed: a thread may be inside it when the window closes.
struct LaunchWrapper {
  std::string name;
  std::string source;  ///< This is the path of a kernel's C++, and empty for an allocator.
  Object* original = nullptr;
  Object* builtin = nullptr;
};

Object* call_through(Object* self, Object* arguments, Object* keywords) {
  const LaunchWrapper& wrapper = *static_cast<const LaunchWrapper*>(api.unwrap_address(self));
  const SourceFile* const source = wrapper.source.empty() ? nullptr : &store_source(wrapper.source);
  KernelEvent node(wrapper.name, elements_of(arguments));
  if (source != nullptr) node.mark_as_kernel(wire::KernelNode::cpp, source);
  Object* const result = api.call(wrapper.original, arguments, keywords);
  node.end(source == nullptr ? result : nullptr);
  return result;
}
constinit python::KeywordFunction call_definition{"optap_node", call_through};

/// Returns null unless the function is a kernel, or makes tensors that no op shows.
Object* wrapper_for(const std::string& name, Object* function) {
  const char* const its_name = python::CallableView(function).builtin().name;
  std::string source = std::string_view(its_name) == "kernel" ? cpp_source_of(function) : "";
  if (source.empty() && !name.starts_with("empty_strided_") && name != "reinterpret_tensor")
    return nullptr;

  static auto& wrappers = *new std::map<std::pair<Object*, std::string>, LaunchWrapper>;
  LaunchWrapper& wrapper = wrappers[{function, name}];
  if (wrapper.builtin == nullptr) {
    wrapper = {name, std::move(source), Reference::to(function).leak()};
    const Reference self(api.wrap_address(&wrapper));
    if (self) wrapper.builtin = api.make_function(&call_definition, self.get(), nullptr);
  }
  return wrapper.builtin;
}

/// Returns null unless the function is one of our wrappers.
Object* original_of(Object* function) {
  const python::CallableView callable(function);
  if (callable.builtin().name != call_definition.name) return nullptr;
  return static_cast<const LaunchWrapper*>(api.unwrap_address(callable.self()))->original;
}

/// Returns the grid as torch's observer gives it, for the releases whose launchers are passed one.
Reference grid_text(Object* grid) {
  if (grid == nullptr) return Reference(nullptr);
  if (is_instance(grid, api.tuple_type)) return Reference(api.to_text(grid));
  Reference text = own_entry(grid, "grid_fn_str");
  return text ? std::move(text) : Reference(api.make_text(""));
}

constinit Object* original_run = nullptr;

Object* call_original_run(Object* launcher, Object* arguments, Object* keywords) {
  const Reference bound(api.bind(original_run, launcher));
  return bound ? api.call(bound.get(), arguments, keywords) : nullptr;
}

Object* run_through(Object* launcher, Object* arguments, Object* keywords) {
  Object* const stream = item(keywords, "stream");
  if (stream == nullptr || !records_kernel_events())
    return call_original_run(launcher, arguments, keywords);

  const SourceFile* const source = store_triton_source(launcher);
  std::string name = text_of(item(own_entry(launcher, "inductor_meta").get(), "kernel_name"));
  if (name.empty()) name = "triton kernel";
  const Reference grid = grid_text(item(keywords, "grid"));
  api.clear_error();
  std::vector<Object*> inputs = elements_of(arguments);
  if (grid) inputs.push_back(grid.get());
  inputs.push_back(stream);

  KernelEvent node(name, std::move(inputs));
  node.mark_as_kernel(wire::KernelNode::triton, source);
  Object* const result = call_original_run(launcher, arguments, keywords);
  node.end(nullptr);
  return result;
}
constinit python::KeywordFunction run_definition{"run", run_through};

}  // namespace

void set_launch_wrappers(Object* globals, bool in_place) {
  // Making a wrapper may start the garbage collector, and so any code.
  std::vector<std::pair<Reference, Reference>> builtins;
  python::for_each_entry(globals, [&](Object* name, Object* value) {
    if (is_instance(value, api.builtin_type))
      builtins.emplace_back(Reference::to(name), Reference::to(value));
  });
  for (const auto& [name, value] : builtins) {
    Object* const original = original_of(value.get());
    if (in_place == (original != nullptr)) continue;
    if (Object* const other = in_place ? wrapper_for(text_of(name.get()), value.get()) : original)
      api.set_dict_item(globals, name.get(), other);
    api.clear_error();
  }
}

// The wrapper is a real method, so that a job can save it and put it back as it could torch's. What
// the job has put there in the meantime stays.
void set_triton_wrapper(bool in_place) {
  static constinit Object* wrapper = nullptr;
  const Reference launchers = triton_launcher_class();
  const Reference run = own_entry(launchers.get(), "run");
  if (is_instance(run.get(), api.function_type) && in_place && wrapper == nullptr) {
    original_run = Reference::to(run.get()).leak();
    wrapper = api.make_method(launchers.get(), &run_definition);
  }
  if (wrapper != nullptr && run.get() == (in_place ? original_run : wrapper))
    api.set_attribute(launchers.get(), "run", in_place ? wrapper : original_run);
  api.clear_error();
}

}  // namespace optap::preload::inductor
