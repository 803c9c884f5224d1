#include "preload/sources/cuda/decoder.hpp"

#include <xxhash.h>

#include <utility>

namespace optap::preload {
namespace {

using wire::GpuKind;
using wire::GpuShape;

// The names are those of torch.profiler, which other tools look for.
constexpr const char* kDirections[] = {"<unknown>", "HtoD", "DtoH", "HtoA", "AtoH", "AtoA",
                                       "AtoD",      "DtoA", "DtoD", "HtoH", "PtoP"};
constexpr const char* kMemories[] = {"Unknown", "Pageable", "Pinned",        "Device",
                                     "Array",   "Managed",  "Device Static", "Managed Static"};
constexpr const char* kWaits[] = {"Unknown Sync", "Event Sync", "Stream Wait Event", "Stream Sync",
                                  "Context Sync"};

std::string entry(std::span<const char* const> names, std::uint32_t index) {
  return names[index < names.size() ? index : 0];
}

/// Makes up a name for the kinds whose records hold none.
std::string name_of(const GpuShape& shape) {
  switch (shape.kind) {
    case GpuKind::copy:
      return "Memcpy " + entry(kDirections, shape.variant & 0xff) + " (" +
             entry(kMemories, shape.variant >> 8 & 0xff) + " -> " +
             entry(kMemories, shape.variant >> 16) + ")";
    case GpuKind::memset:
      return "Memset (" + entry(kMemories, shape.variant) + ")";
    case GpuKind::sync:
    case GpuKind::event_wait:
      return entry(kWaits, shape.variant);
    case GpuKind::event_record:
      return "Event Record";
    default:
      return "(unnamed)";
  }
}

bool is_timed(const wire::GpuInstance& instance) {
  return instance.begin != 0 && instance.end >= instance.begin;
}

template <class Record>
const Record& as(const CUpti_Activity& record) {
  return reinterpret_cast<const Record&>(record);
}

template <class Record>
GpuShape work_shape(GpuKind kind, const Record& record, std::uint32_t variant = 0) {
  return {.kind = kind,
          .variant = variant,
          .device = record.deviceId,
          .context = record.contextId,
          .stream = record.streamId,
          .graph = record.graphId};
}

template <class Record>
wire::GpuInstance work_instance(const Record& record, std::uint64_t bytes) {
  return {record.start, record.end, bytes, record.graphNodeId, record.correlationId};
}

template <class Record>
GpuShape copy_shape(const Record& record) {
  return work_shape(GpuKind::copy, record,
                    record.copyKind | record.srcKind << 8U | record.dstKind << 16U);
}

GpuShape kernel_shape(const CUpti_ActivityKernel9& record) {
  const auto size = [](std::int32_t value) { return static_cast<std::uint32_t>(value); };
  GpuShape shape = work_shape(GpuKind::kernel, record);
  shape.grid = {size(record.gridX), size(record.gridY), size(record.gridZ)};
  shape.block = {size(record.blockX), size(record.blockY), size(record.blockZ)};
  shape.cluster = {record.clusterX, record.clusterY, record.clusterZ};
  shape.registers = record.registersPerThread;
  shape.static_shared = size(record.staticSharedMemory);
  shape.dynamic_shared = size(record.dynamicSharedMemory);
  shape.local = record.localMemoryPerThread;
  return shape;
}

GpuShape wait_shape(const CUpti_ActivitySynchronization& record) {
  const bool for_event = record.type == CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_EVENT_SYNCHRONIZE ||
                         record.type == CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_WAIT_EVENT;
  return {.kind = for_event ? GpuKind::event_wait : GpuKind::sync,
          .variant = static_cast<std::uint32_t>(record.type),
          .context = record.contextId,
          .stream = record.streamId};
}

}  // namespace

void ActivityDecoder::decode(std::span<std::uint8_t> buffer) {
  CUpti_Activity* record = nullptr;
  CUptiResult result = CUPTI_SUCCESS;
  latest_id_ = counters_.latest_id;
  while ((result = api_.next_record(buffer.data(), buffer.size(), &record)) == CUPTI_SUCCESS) {
    decode_record(*record);
  }
  if (result != CUPTI_ERROR_MAX_LIMIT_REACHED) ++counters_.unreadable;
  counters_.latest_id = latest_id_;
  if (std::exchange(has_timed_work_, false)) {
    counters_.has_timed_work = true;
    counters_.untimed_run = 0;
  }
  counters_.untimed_run += std::exchange(untimed_run_, 0);
}

void ActivityDecoder::decode_record(const CUpti_Activity& record) {
  switch (record.kind) {
    case CUPTI_ACTIVITY_KIND_RUNTIME:
    case CUPTI_ACTIVITY_KIND_DRIVER:
      return decode_call(as<CUpti_ActivityAPI>(record));
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL: {
      const auto& kernel = as<CUpti_ActivityKernel9>(record);
      return write_work(kernel_shape(kernel), work_instance(kernel, 0),
                        kernel.name != nullptr ? kernel.name : "");
    }
    case CUPTI_ACTIVITY_KIND_MEMCPY: {
      const auto& copy = as<CUpti_ActivityMemcpy5>(record);
      return write_work(copy_shape(copy), work_instance(copy, copy.bytes));
    }
    case CUPTI_ACTIVITY_KIND_MEMCPY2: {
      const auto& copy = as<CUpti_ActivityMemcpyPtoP4>(record);
      GpuShape shape = copy_shape(copy);
      shape.from_device = copy.srcDeviceId;
      shape.to_device = copy.dstDeviceId;
      return write_work(shape, work_instance(copy, copy.bytes));
    }
    case CUPTI_ACTIVITY_KIND_MEMSET: {
      const auto& fill = as<CUpti_ActivityMemset4>(record);
      return write_work(work_shape(GpuKind::memset, fill, fill.memoryKind),
                        work_instance(fill, fill.bytes));
    }
    case CUPTI_ACTIVITY_KIND_SYNCHRONIZATION: {
      const auto& wait = as<CUpti_ActivitySynchronization>(record);
      return write(wait_shape(wait), {.begin = wait.start,
                                      .end = wait.end,
                                      .amount = wait.cudaEventId,
                                      .correlation = wait.correlationId});
    }
    case CUPTI_ACTIVITY_KIND_CUDA_EVENT: {
      const auto& event = as<CUpti_ActivityCudaEvent>(record);
      return write(
          {.kind = GpuKind::event_record, .context = event.contextId, .stream = event.streamId},
          {.amount = event.eventId, .correlation = event.correlationId});
    }
    case CUPTI_ACTIVITY_KIND_CONTEXT: {
      const auto& context = as<CUpti_ActivityContext>(record);
      if (!ring_.write_metadata(wire::GpuContext{context.contextId, context.deviceId}))
        ring_.drop(wire::Dropped::gpu_record);
      return;
    }
    default:
      return;
  }
}

void ActivityDecoder::decode_call(const CUpti_ActivityAPI& record) {
  const bool in_runtime = record.kind == CUPTI_ACTIVITY_KIND_RUNTIME;
  const CudaCall* const call = calls_.find(
      in_runtime ? CUPTI_CB_DOMAIN_RUNTIME_API : CUPTI_CB_DOMAIN_DRIVER_API, record.cbid);
  if (call != nullptr && call->is_noise) return;  // Older versions cannot be told to leave it out.
  write({.kind = in_runtime ? GpuKind::runtime_call : GpuKind::driver_call,
         .variant = record.cbid,
         .thread = record.threadId},
        {.begin = record.start, .end = record.end, .correlation = record.correlationId},
        call != nullptr ? call->name : std::string_view(),
        call != nullptr && call->launches_graph && filter_.has_wrong_graph_ids());
}

void ActivityDecoder::write_work(const GpuShape& shape, const wire::GpuInstance& instance,
                                 std::string_view name) {
  const bool has_wrong_id = shape.graph != 0 && filter_.has_wrong_graph_ids();
  if (has_wrong_id ? !filter_.admits_node(shape.graph, instance.graph_node)
                   : !filter_.admits(instance.correlation)) {
    return;
  }
  has_timed_work_ |= is_timed(instance);
  untimed_run_ = is_timed(instance) ? 0 : untimed_run_ + 1;
  write(shape, instance, name, has_wrong_id);
}

void ActivityDecoder::write(const GpuShape& shape, wire::GpuInstance instance,
                            std::string_view name, bool has_wrong_id) {
  if (shape.kind != GpuKind::event_record && !is_timed(instance)) {
    ++counters_.untimed;
    return;
  }
  if (has_wrong_id) {
    instance.correlation = 0;  // In a graph's record, readers take 0 to mean unknown.
    counters_.has_wrong_ids.store(true, std::memory_order_relaxed);
  } else {
    instance.correlation += counters_.id_offset.load(std::memory_order_relaxed);
    if (static_cast<std::int32_t>(instance.correlation - latest_id_) > 0 || latest_id_ == 0)
      latest_id_ = instance.correlation;
  }
  if (!shape.is_call()) counters_.driver_is_up.store(true, std::memory_order_relaxed);

  // A kernel's name has no stated lifetime, so its address says nothing.
  const std::uint64_t key =
      XXH3_64bits_withSeed(&shape, sizeof shape, XXH3_64bits(name.data(), name.size()));
  auto found = slots_.find(key);
  if (found == slots_.end()) [[unlikely]] {
    if (slots_.size() == wire::kGpuShapeSlots) slots_.clear();
    const auto slot = static_cast<std::uint32_t>(slots_.size());
    if (!ring_.put(wire::RecordKind::gpu_shape, wire::GpuShapeRecord{.slot = slot, .shape = shape},
                   name.empty() ? name_of(shape) : std::string(name))) {
      return ring_.drop(wire::Dropped::gpu_record);
    }
    found = slots_.emplace(key, slot).first;
  }
  if (!ring_.put(wire::RecordKind::gpu_activity,
                 wire::GpuActivityRecord{.slot = found->second, .instance = instance})) {
    ring_.drop(wire::Dropped::gpu_record);
  }
}

}  // namespace optap::preload
