#include "preload/generated/proxies.hpp"

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "preload/generated/kernels.hpp"
#include "preload/generated/node.hpp"
#include "preload/python/objects.hpp"

namespace optap::preload::generated {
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

/// Never freed, and nor are its objects: a thread may be inside it when the window closes.
struct Proxy {
  std::string name;
  std::string source;  ///< The path of a kernel's C++. Empty for what makes a tensor.
  Object* original = nullptr;
  Object* builtin = nullptr;
};

Object* call_through(Object* self, Object* arguments, Object* keywords) {
  const Proxy& proxy = *static_cast<const Proxy*>(api.unwrap_address(self));
  const Source* const source = proxy.source.empty() ? nullptr : &keep_source(proxy.source);
  Node node(proxy.name, elements_of(arguments));
  if (source != nullptr) node.mark_as_kernel(wire::KernelNode::cpp, source);
  Object* const result = api.call(proxy.original, arguments, keywords);
  node.end(source == nullptr ? result : nullptr);
  return result;
}
constinit python::KeywordFunction call_definition{"optap_node", call_through};

/// Null unless it is a kernel, or makes tensors that no op shows.
Object* proxy_for(const std::string& name, Object* function) {
  const char* const its_name = python::CallableView(function).builtin().name;
  std::string source = std::string_view(its_name) == "kernel" ? cpp_source_of(function) : "";
  if (source.empty() && !name.starts_with("empty_strided_") && name != "reinterpret_tensor")
    return nullptr;

  static auto& proxies = *new std::map<std::pair<Object*, std::string>, Proxy>;
  Proxy& proxy = proxies[{function, name}];
  if (proxy.builtin == nullptr) {
    proxy = {name, std::move(source), Reference::to(function).leak()};
    const Reference self(api.wrap_address(&proxy));
    if (self) proxy.builtin = api.make_function(&call_definition, self.get(), nullptr);
  }
  return proxy.builtin;
}

/// Null unless it is a proxy.
Object* original_of(Object* function) {
  const python::CallableView callable(function);
  if (callable.builtin().name != call_definition.name) return nullptr;
  return static_cast<const Proxy*>(api.unwrap_address(callable.self()))->original;
}

/// As torch's observer gives it, for the releases whose launchers are passed one.
Reference grid_text(Object* grid) {
  if (grid == nullptr) return Reference(nullptr);
  if (is_instance(grid, api.tuple_type)) return Reference(api.to_text(grid));
  Reference text = own_entry(grid, "grid_fn_str");
  return text ? std::move(text) : Reference(api.make_text(""));
}

Object* run_through(Object* original, Object* arguments, Object* keywords) {
  std::vector<Object*> inputs = elements_of(arguments);
  Object* const stream = item(keywords, "stream");
  if (inputs.empty() || stream == nullptr || !nodes_are_asked_for())
    return api.call(original, arguments, keywords);

  Object* const launcher = inputs.front();
  const Source* const source = keep_triton_source(launcher);
  std::string name = text_of(item(own_entry(launcher, "inductor_meta").get(), "kernel_name"));
  if (name.empty()) name = "triton kernel";
  const Reference grid = grid_text(item(keywords, "grid"));
  api.clear_error();
  inputs.erase(inputs.begin());
  if (grid) inputs.push_back(grid.get());
  inputs.push_back(stream);

  Node node(name, std::move(inputs));
  node.mark_as_kernel(wire::KernelNode::triton, source);
  Object* const result = api.call(original, arguments, keywords);
  node.end(nullptr);
  return result;
}
constinit python::KeywordFunction run_definition{"run", run_through};

}  // namespace

void set_proxies(Object* globals, bool in_place) {
  // Making a proxy may start the garbage collector, and so any code.
  std::vector<std::pair<Reference, Reference>> builtins;
  python::for_each_entry(globals, [&](Object* name, Object* value) {
    if (is_instance(value, api.builtin_type))
      builtins.emplace_back(Reference::to(name), Reference::to(value));
  });
  for (const auto& [name, value] : builtins) {
    Object* const original = original_of(value.get());
    if (in_place == (original != nullptr)) continue;
    if (Object* const other = in_place ? proxy_for(text_of(name.get()), value.get()) : original)
      api.set_dict_item(globals, name.get(), other);
    api.clear_error();
  }
}

void set_triton_proxy(bool in_place) {
  static constinit Object* placed = nullptr;
  const Reference launchers = triton_launcher_class();
  if (!launchers || in_place == (placed != nullptr)) return;
  const Reference run(api.attribute(launchers.get(), "run"));
  if (run && in_place) {
    Reference proxy(api.make_function(&run_definition, run.get(), nullptr));
    const Reference method(proxy ? api.make_method(proxy.get()) : nullptr);
    if (method && api.set_attribute(launchers.get(), "run", method.get()) == 0)
      placed = proxy.leak();
  } else if (run && run.get() == placed) {
    // Otherwise the job has put something around ours, which then stays and passes calls on.
    if (api.set_attribute(launchers.get(), "run", python::CallableView(placed).self()) == 0)
      api.release(std::exchange(placed, nullptr));
  }
  api.clear_error();
}

}  // namespace optap::preload::generated
