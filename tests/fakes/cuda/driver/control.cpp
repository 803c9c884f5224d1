#include "tests/fakes/cuda/driver/control.hpp"

#include "tests/fakes/cuda/driver/devices.hpp"
#include "tests/fakes/cuda/driver/kernels.hpp"

using namespace standin;

Link* standin_link() {
  return &shared();
}
void standin_set(const char* settings) {
  apply_settings(settings);
}
std::int64_t standin_get(const char* name) {
  return value_named(name);
}
std::uint64_t standin_now() {
  return shared().now();
}

void standin_set_device(int ordinal, const char* name, std::size_t memory) {
  device_at(ordinal).name = name;
  device_at(ordinal).memory = memory;
}

void standin_set_attribute(int ordinal, int attribute, int value) {
  device_at(ordinal).attributes[attribute] = value;
}

CUfunction standin_function(const char* name, std::uint32_t registers, std::uint32_t static_shared,
                            std::uint32_t local) {
  return new CUfunc_st{name, registers, static_shared, local, nullptr};
}

void standin_load(const char* image, std::size_t size) {
  load_module({image, size});
}

void standin_enter_runtime(std::uint32_t cbid, const void* graph) {
  enter(CUPTI_CB_DOMAIN_RUNTIME_API, cbid, graph);
}
void standin_leave_runtime() {
  leave(CUDA_SUCCESS);
}

void standin_replay(const Activity* activities, std::size_t count) {
  Observer* observer = shared().observer;
  if (observer == nullptr) return;
  for (const Activity& activity : std::span(activities, count)) observer->record(activity);
}

void standin_fail_fatally() {
  if (Observer* observer = shared().observer) observer->fail_fatally();
}
