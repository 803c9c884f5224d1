/// The floor: a callback that asks for inputs and outputs and does nothing with them.
/// What it costs, torch charges any tracer.
#include "preload/sources/torch/abi/api.hpp"

extern "C" bool add_floor_callback() {
  using optap::preload::ObserverContext;
  const optap::preload::TorchApi api = optap::preload::find_torch_api("libtorch_cpu.so");
  if (!api.can_hook()) return false;
  api.add_global_callback({.start = [](const void*) { return std::unique_ptr<ObserverContext>(); },
                           .end = [](const void*, ObserverContext*) {},
                           .needs_inputs = true,
                           .needs_outputs = true});
  return true;
}
