#include "tests/fakes/cuda/cupti/tracer.hpp"

#include <pthread.h>
#include <unistd.h>

#include <cstring>

#include "tests/fakes/cuda/cupti/names.hpp"

namespace standin {
namespace {

bool belongs_to_graph(const Activity& activity) {
  if (activity.kind == CUPTI_ACTIVITY_KIND_RUNTIME)
    return activity.cbid == CUPTI_RUNTIME_TRACE_CBID_cudaGraphLaunch_v10000;
  if (activity.kind == CUPTI_ACTIVITY_KIND_DRIVER)
    return activity.cbid == CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch;
  return activity.graph != 0;
}

}  // namespace

void Tracer::call_back(Place place, std::uint32_t domain, std::uint32_t cbid, const void* data) {
  const CUpti_CallbackFunc callback = subscriber;
  if (callback == nullptr || !wanted.at(domain).at(cbid) || !rules.usable()) return;
  const Inside inside(link, place);
  callback(user_data, static_cast<CUpti_CallbackDomain>(domain), cbid, data);
}

void Tracer::call_back(Call& call, CUpti_ApiCallbackSite site) {
  if (!wanted.at(call.domain).at(call.cbid)) return;
  const CUpti_CallbackData data{.callbackSite = site,
                                .functionName = callback_name(call.domain, call.cbid),
                                .functionParams = static_cast<const void*>(&call.graph),
                                .functionReturnValue = &call.result,
                                .correlationData = &call.correlation_data,
                                .correlationId = call.correlation};
  call_back(Place::kApi, call.domain, call.cbid, &data);
}

void Tracer::enter(Call& call) {
  call_back(call, CUPTI_API_ENTER);
  if (buffers.tracing()) call.start = link.now();
}

void Tracer::leave(Call& call) {
  if (call.start != 0 && !muted.at(call.domain).at(call.cbid)) {
    thread_local const std::uint32_t system_id = gettid();
    const bool runtime = call.domain == CUPTI_CB_DOMAIN_RUNTIME_API;
    record({.start = call.start,
            .end = link.now(),
            .kind = runtime ? CUPTI_ACTIVITY_KIND_RUNTIME : CUPTI_ACTIVITY_KIND_DRIVER,
            .cbid = call.cbid,
            .correlation = call.correlation,
            .thread = thread_ids == CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM
                          ? system_id
                          : static_cast<std::uint32_t>(pthread_self()),
            .result = call.result});
  }
  call_back(call, CUPTI_API_EXIT);
}

void Tracer::record(const Activity& activity) {
  if (!rules.usable() || !buffers.enabled(activity.kind)) return;
  if (profiler_kinds == 0) rules.check_recording();
  Activity copy = activity;
  if (copy.kind == CUPTI_ACTIVITY_KIND_CUDA_EVENT && !event_timestamps) copy.start = 0;
  // NVIDIA does not say how the ids are wrong. That of the call before is the most misleading.
  if (belongs_to_graph(copy) && buffers.sessions() > 1 &&
      claimed_version(link) < kRightGraphIdsVersion) {
    --copy.correlation;
  }
  buffers.add(copy);
}

void Tracer::module_loaded(std::uint32_t id, std::span<const char> cubin) {
  std::vector<char> copy(cubin.begin(), cubin.end());
  CUpti_ModuleResourceData module{.moduleId = id, .cubinSize = copy.size(), .pCubin = copy.data()};
  const CUpti_ResourceData data{.resourceDescriptor = &module};
  call_back(Place::kResource, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_MODULE_LOADED, &data);
  if (!copy.empty()) explicit_bzero(copy.data(), copy.size());
}

// A node's handle points to its id. NVIDIA's sample expects a copy to be reported as new too.
void Tracer::node_made(std::uint64_t node, std::uint64_t original) {
  CUpti_GraphData graph{.node = reinterpret_cast<CUgraphNode>(&node),
                        .originalNode = reinterpret_cast<CUgraphNode>(&original)};
  const CUpti_ResourceData data{.resourceDescriptor = &graph};
  const auto report = [&](std::uint32_t cbid) {
    call_back(Place::kResource, CUPTI_CB_DOMAIN_RESOURCE, cbid, &data);
  };
  report(CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED);
  if (original != 0) report(CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED);
}

void Tracer::fail_fatally() {
  CUpti_StateData data{};
  data.notification.result = CUPTI_ERROR_OUT_OF_MEMORY;
  data.notification.message = "the stand-in was told to fail";
  call_back(Place::kState, CUPTI_CB_DOMAIN_STATE, CUPTI_CBID_STATE_FATAL_ERROR, &data);
  rules.failed_fatally();
  buffers.abandon();
}

}  // namespace standin
