#pragma once

#include <cupti.h>

#include <cstdint>
#include <string>

namespace optap::preload {

/// A failure costs either work (kernels, copies or memsets), or only details about it.
enum class Missing : std::uint8_t { work, details };

/// From this version on, recording an event costs time on the device unless that is turned off.
inline constexpr std::uint32_t kCuptiTimesEvents = 26;
/// From this version on, waits can be traced without recording events.
inline constexpr std::uint32_t kCuptiSeparatesEvents = 27;
/// From this version on, CUPTI may be refused a buffer.
inline constexpr std::uint32_t kCuptiTakesRefusal = 27;
/// CUDA 13.0 before its Update 1 may deadlock when kernels are disabled, and crash in a flush.
inline constexpr std::uint32_t kCuptiDeadlocks = 130000;
/// From this version on, graph launches have the right ids in sessions after the first.
inline constexpr std::uint32_t kCuptiKeepsGraphIds = 130101;

/// Holds the functions that optap calls, found by name in whichever copy of CUPTI suits the job.
struct CuptiApi {
  decltype(&cuptiGetVersion) get_version = nullptr;
  decltype(&cuptiGetResultString) result_string = nullptr;
  decltype(&cuptiGetCallbackName) callback_name = nullptr;
  decltype(&cuptiGetTimestamp) timestamp = nullptr;
  decltype(&cuptiSubscribe) subscribe = nullptr;
  decltype(&cuptiUnsubscribe) unsubscribe = nullptr;
  decltype(&cuptiEnableCallback) enable_callback = nullptr;
  decltype(&cuptiSetThreadIdType) set_thread_id_type = nullptr;
  decltype(&cuptiActivitySetAttribute) set_attribute = nullptr;
  decltype(&cuptiActivityRegisterCallbacks) register_buffers = nullptr;
  decltype(&cuptiActivityEnable) enable = nullptr;
  decltype(&cuptiActivityDisable) disable = nullptr;
  decltype(&cuptiActivityFlushAll) flush = nullptr;
  decltype(&cuptiActivityGetNextRecord) next_record = nullptr;
  decltype(&cuptiActivityGetNumDroppedRecords) dropped_records = nullptr;

  // Older versions lack these.
  decltype(&cuptiActivityEnableAndDump) enable_and_dump = nullptr;
  decltype(&cuptiActivityEnableRuntimeApi) enable_runtime_call = nullptr;
  decltype(&cuptiActivityEnableDriverApi) enable_driver_call = nullptr;
  decltype(&cuptiActivityEnableCudaEventDeviceTimestamps) enable_event_times = nullptr;
  decltype(&cuptiActivityEnableAllSyncRecords) enable_all_waits = nullptr;
  decltype(&cuptiGetGraphExecId) graph_exec_id = nullptr;
  decltype(&cuptiGetGraphNodeId) graph_node_id = nullptr;

  std::string path;
  std::uint32_t version = 0;
  /// This says why CUPTI cannot be used, or is empty.
  std::string error;

  /// Returns a text such as "cuptiSubscribe failed with CUPTI_ERROR_NOT_INITIALIZED (15)".
  [[nodiscard]] std::string failure(const char* call, CUptiResult result) const;
};

/// Loads CUPTI if the job has not, and never unloads it. The driver must be loaded already.
CuptiApi find_cupti_api();

/// Opens the copy of CUPTI that the job has, or would load later. Loading any other could break its
/// `import torch`. Returns null, with the reason in `error`, if there is none.
void* open_cupti(std::string& error);

/// Such a copy must not be called at all. Where the driver lacks what CUPTI 13.2 needs, any call
/// overflows the stack, even cuptiGetVersion.
bool is_newer_than_driver(void* cupti);

/// Returns the function `name` that a call from `caller` would have reached without optap, or null.
void* find_cupti_function(const char* name, const void* caller);

}  // namespace optap::preload
