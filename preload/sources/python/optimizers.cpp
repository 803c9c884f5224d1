#include "preload/sources/python/optimizers.hpp"

#include "preload/session/session_state.hpp"
#include "preload/sources/python/abi/objects.hpp"

namespace optap::preload::python {
namespace {

// The first instance of a class has torch wrap the class's `step`, and mark the wrapper.
bool has_had_instance(Object* type, Object* type_of_types) {
  if (own_entry(own_entry(type, "step").get(), "hooked")) return true;
  // No metaclass of the job's sees this call.
  const Reference subclasses(api.call_method(type_of_types, "__subclasses__", "O", type));
  bool has_any = false;
  for_each_element(subclasses.get(), [&](Object* subclass) {
    has_any = has_any || has_had_instance(subclass, type_of_types);
  });
  return has_any;
}

}  // namespace

void look_for_optimizer() {
  const Reference base = global_of("torch.optim.optimizer", "Optimizer");
  const Reference type_of_types = global_of("builtins", "type");
  if (base && type_of_types && has_had_instance(base.get(), type_of_types.get()))
    expect_optimizer();
  api.clear_error();
}

}  // namespace optap::preload::python
