#include "tests/fakes/cuda/cupti/records.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

namespace standin {
namespace {

template <typename Record>
void set_work(Record& record, const Activity& from) {
  record.start = from.start;
  record.end = from.end;
  record.deviceId = from.device;
  record.contextId = from.context;
  record.streamId = from.stream;
  record.correlationId = from.correlation;
  record.graphId = from.graph;
  record.graphNodeId = from.graph_node;
}

template <typename Record>
void set_copy(Record& record, const Activity& from) {
  set_work(record, from);
  record.copyKind = from.copy_kind;
  record.srcKind = from.source_kind;
  record.dstKind = from.target_kind;
  record.bytes = from.bytes;
}

void fill(KernelRecord& record, const Activity& from) {
  const auto to_int = [](std::uint32_t value) { return static_cast<std::int32_t>(value); };
  set_work(record, from);
  record.name = from.name;
  // No real record shows fewer, though ptxas gives small kernels as few as 4.
  record.registersPerThread = std::max(from.registers, 16U);
  record.staticSharedMemory = to_int(from.static_shared);
  record.dynamicSharedMemory = to_int(from.dynamic_shared);
  record.localMemoryPerThread = from.local;
  record.gridX = to_int(from.grid[0]);
  record.gridY = to_int(from.grid[1]);
  record.gridZ = to_int(from.grid[2]);
  record.blockX = to_int(from.block[0]);
  record.blockY = to_int(from.block[1]);
  record.blockZ = to_int(from.block[2]);
  record.clusterX = from.cluster[0];
  record.clusterY = from.cluster[1];
  record.clusterZ = from.cluster[2];
  if (from.static_shared + from.dynamic_shared > 48 * 1024) {
    record.shmemLimitConfig = CUPTI_FUNC_SHMEM_LIMIT_OPTIN;
  }
}

void fill(CopyRecord& record, const Activity& from) {
  set_copy(record, from);
#if CUPTI_API_VERSION >= 130000
  record.copyCount = 1;
#endif
}

void fill(CUpti_ActivityMemcpyPtoP4& record, const Activity& from) {
  set_copy(record, from);
  record.srcDeviceId = from.device;
  record.srcContextId = from.context;
  record.dstDeviceId = from.target_device;
  record.dstContextId = from.target_context;
}

void fill(CUpti_ActivityMemset4& record, const Activity& from) {
  set_work(record, from);
  record.value = from.value;
  record.bytes = from.bytes;
  record.memoryKind = from.target_kind;
}

void fill(CUpti_ActivityAPI& record, const Activity& from) {
  static const pid_t process = getpid();
  record.cbid = from.cbid;
  record.start = from.start;
  record.end = from.end;
  record.processId = process;
  record.threadId = from.thread;
  record.correlationId = from.correlation;
  record.returnValue = from.result;
}

void fill(SyncRecord& record, const Activity& from) {
  record.type = static_cast<CUpti_ActivitySynchronizationType>(from.sync_type);
  record.start = from.start;
  record.end = from.end;
  record.correlationId = from.correlation;
  record.contextId = from.context;
  record.streamId = from.stream;
  record.cudaEventId = from.event;
#if CUPTI_API_VERSION >= 130000
  record.cudaEventSyncId = from.event_sync;
#endif
}

void fill(EventRecord& record, const Activity& from) {
  record.correlationId = from.correlation;
  record.contextId = from.context;
  record.streamId = from.stream;
  record.eventId = from.event;
#if CUPTI_API_VERSION >= 130000
  record.deviceId = from.device;
  record.deviceTimestamp = from.start;
  record.cudaEventSyncId = from.event_sync;
#endif
}

void fill(ContextRecord& record, const Activity& from) {
  record.contextId = from.context;
  record.deviceId = from.device;
  record.computeApiKind = CUPTI_ACTIVITY_COMPUTE_API_CUDA;
  record.nullStreamId = from.stream;
}

void fill(CUpti_ActivityEnvironment& record, const Activity& from) {
  record.timestamp = from.start;
  record.environmentKind = CUPTI_ACTIVITY_ENVIRONMENT_TEMPERATURE;
}

/// Calls `use` with an empty record of the kind. Returns false for a kind that is never written.
template <typename Use>
bool with_record(std::uint32_t kind, Use use) {
  switch (kind) {
    case CUPTI_ACTIVITY_KIND_INVALID:
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
      return use(KernelRecord{});
    case CUPTI_ACTIVITY_KIND_MEMCPY:
      return use(CopyRecord{});
    case CUPTI_ACTIVITY_KIND_MEMCPY2:
      return use(CUpti_ActivityMemcpyPtoP4{});
    case CUPTI_ACTIVITY_KIND_MEMSET:
      return use(CUpti_ActivityMemset4{});
    case CUPTI_ACTIVITY_KIND_RUNTIME:
    case CUPTI_ACTIVITY_KIND_DRIVER:
      return use(CUpti_ActivityAPI{});
    case CUPTI_ACTIVITY_KIND_SYNCHRONIZATION:
      return use(SyncRecord{});
    case CUPTI_ACTIVITY_KIND_CUDA_EVENT:
      return use(EventRecord{});
    case CUPTI_ACTIVITY_KIND_CONTEXT:
      return use(ContextRecord{});
    case CUPTI_ACTIVITY_KIND_ENVIRONMENT:
      return use(CUpti_ActivityEnvironment{});
    default:
      return false;
  }
}

/// Returns the start of an unreadable page, which a writable one precedes.
std::uint8_t* map_guard() {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  auto* pages = static_cast<std::uint8_t*>(
      mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(pages + page, page, PROT_NONE);
  return pages + page;
}

}  // namespace

std::size_t record_size(std::uint32_t kind) {
  std::size_t size = 0;
  with_record(kind, [&](auto record) {
    size = sizeof record;
    return true;
  });
  return size;
}

void write_record(const Activity& activity, std::uint8_t* target) {
  const bool known = with_record(activity.kind, [&](auto record) {
    record.kind = static_cast<CUpti_ActivityKind>(activity.kind);
    fill(record, activity);
    std::memcpy(target, &record, sizeof record);
    return true;
  });
  if (!known) refuse("standin_replay", "no layout for this kind of record");
}

CUptiResult next_record(std::uint8_t* buffer, std::size_t size, CUpti_Activity** record) {
  std::uint8_t* const end = buffer + size;
  std::uint8_t* next = buffer;
  if (auto* previous = reinterpret_cast<std::uint8_t*>(*record)) {
    // Only the copy of the last record lies outside the buffer. A client may have changed it.
    if (previous < buffer || previous >= end) {
      const std::size_t length = record_size((*record)->kind);
      std::memcpy(end - length, previous, length);
      return CUPTI_ERROR_MAX_LIMIT_REACHED;
    }
    next = previous + record_size((*record)->kind);
  }
  if (next >= end) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  const CUpti_ActivityKind kind = reinterpret_cast<CUpti_Activity*>(next)->kind;
  const std::size_t length = record_size(kind);
  if (kind == CUPTI_ACTIVITY_KIND_INVALID || length == 0) return CUPTI_ERROR_INVALID_KIND;
  if (next + length > end) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  if (next + length == end) {
    thread_local std::uint8_t* const guard = map_guard();
    next = static_cast<std::uint8_t*>(std::memcpy(guard - length, next, length));
  }
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return CUPTI_SUCCESS;
}

}  // namespace standin
