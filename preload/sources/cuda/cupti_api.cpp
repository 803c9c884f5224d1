#include "preload/sources/cuda/cupti_api.hpp"

#include "preload/base/loaded_objects.hpp"
#include "preload/base/symbol_loader.hpp"
#include "preload/sources/cuda/interception.hpp"

namespace optap::preload {
namespace {

/// This is CUDA 12.0's version. Older records lack fields that optap reads.
constexpr std::uint32_t kOldestVersion = 18;

template <class... Pointers>
void bypass_interception(Pointers&... functions) {
  ((functions = reinterpret_cast<Pointers>(unintercepted(reinterpret_cast<void*>(functions)))),
   ...);
}

}  // namespace

std::string CuptiApi::failure(const char* call, CUptiResult result) const {
  const char* name = nullptr;
  if (result_string(result, &name) != CUPTI_SUCCESS || name == nullptr) name = "an error";
  return std::string(call) + " failed with " + name + " (" + std::to_string(result) + ")";
}

CuptiApi find_cupti_api() {
  CuptiApi api;
  void* const handle = open_cupti(api.error);
  if (handle == nullptr) return api;

  Symbols cupti(handle);
  cupti.require(api.get_version, "cuptiGetVersion");
  cupti.require(api.result_string, "cuptiGetResultString");
  cupti.require(api.callback_name, "cuptiGetCallbackName");
  cupti.require(api.timestamp, "cuptiGetTimestamp");
  cupti.require(api.subscribe, "cuptiSubscribe");
  cupti.require(api.unsubscribe, "cuptiUnsubscribe");
  cupti.require(api.enable_callback, "cuptiEnableCallback");
  cupti.require(api.set_thread_id_type, "cuptiSetThreadIdType");
  cupti.require(api.set_attribute, "cuptiActivitySetAttribute");
  cupti.require(api.register_buffers, "cuptiActivityRegisterCallbacks");
  cupti.require(api.enable, "cuptiActivityEnable");
  cupti.require(api.disable, "cuptiActivityDisable");
  cupti.require(api.flush, "cuptiActivityFlushAll");
  cupti.require(api.next_record, "cuptiActivityGetNextRecord");
  cupti.require(api.dropped_records, "cuptiActivityGetNumDroppedRecords");
  cupti.find(api.enable_and_dump, "cuptiActivityEnableAndDump");
  cupti.find(api.enable_runtime_call, "cuptiActivityEnableRuntimeApi");
  cupti.find(api.enable_driver_call, "cuptiActivityEnableDriverApi");
  cupti.find(api.enable_all_waits, "cuptiActivityEnableAllSyncRecords");
  cupti.find(api.enable_event_times, "cuptiActivityEnableCudaEventDeviceTimestamps");
  cupti.find(api.graph_exec_id, "cuptiGetGraphExecId");
  cupti.find(api.graph_node_id, "cuptiGetGraphNodeId");
  if (cupti.missing() != nullptr) {
    api.error = std::string("the CUPTI that was found lacks ") + cupti.missing();
    return api;
  }
  bypass_interception(api.subscribe, api.set_thread_id_type, api.set_attribute,
                      api.register_buffers, api.enable, api.disable, api.enable_and_dump,
                      api.enable_runtime_call, api.enable_driver_call);
  api.path = object_holding(reinterpret_cast<const void*>(api.get_version));
  if (is_newer_than_driver(handle)) {
    api.error = "this CUPTI is CUDA 13's, and the driver is older than that";
  } else if (const CUptiResult result = api.get_version(&api.version); result != CUPTI_SUCCESS) {
    api.error = api.failure("cuptiGetVersion", result);
  } else if (api.version < kOldestVersion) {
    api.error = "this CUPTI is older than CUDA 12";
  }
  return api;
}

}  // namespace optap::preload
