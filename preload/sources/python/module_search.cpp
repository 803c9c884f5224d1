#include "preload/sources/python/module_search.hpp"

#include <algorithm>

#include "preload/sources/python/abi/objects.hpp"

namespace optap::preload::python {
namespace {

/// torch.nn.Module, which is never freed once we hold it. Null before it is defined.
Object* module_class() {
  static constinit Object* found = nullptr;
  if (found == nullptr) found = global_of("torch.nn.modules.module", "Module").leak();
  return found;
}

}  // namespace

std::vector<Reference> find_modules_in_reach() {
  const Object* const type = module_class();
  const Reference globals = own_dict(item(api.modules(), "__main__"));

  // Nothing below allocates in Python, so no other thread can run and change its frames.
  std::vector<Reference> modules;
  const auto consider = [&](Object* object) {
    if (is_instance(object, type)) modules.push_back(Reference::to(object));
  };
  std::vector<FrameView> frames;
  for_each_thread([&](const Object* thread) {
    for (FrameView frame = ThreadView(thread).top(); frame; frame = frame.previous()) {
      if (frame.is_real() && !locals_may_dangle) frames.push_back(frame);
    }
  });
  // Those whose methods are running come first, so that theirs are the paths that count.
  for (const bool first_only : {true, false}) {
    for (auto frame = frames.rbegin(); frame != frames.rend(); ++frame) {
      const std::size_t count = frame->code().local_count();
      for (std::size_t index = first_only ? 0 : 1;
           index < (first_only ? std::min<std::size_t>(count, 1) : count); ++index)
        consider(frame->local(index));
    }
  }
  for_each_entry(globals.get(), [&](Object* /*name*/, Object* value) { consider(value); });
  return modules;
}

std::vector<std::pair<std::string, Reference>> children_of(Object* module) {
  std::vector<std::pair<std::string, Reference>> children;
  const Object* const type = module_class();
  for_each_entry(own_entry(module, "_modules").get(), [&](Object* name, Object* child) {
    if (is_instance(name, api.text_type) && is_instance(child, type))
      children.emplace_back(TextView(name).utf8(), Reference::to(child));
  });
  return children;
}

}  // namespace optap::preload::python
