/// Stands in front of the functions through which torch's allocators report to its profiler.
///
/// Torch's own hook is for one thread only. Claiming that its profiler is on would reach them
/// all, but has the CPU's allocator take a lock that a forked child may find held.
#include "preload/torch/allocations.hpp"

#include <atomic>

#include "preload/core/loaded_objects.hpp"
#include "preload/core/symbols.hpp"
#include "preload/core/thread_ring.hpp"
#include "preload/core/window.hpp"
#include "preload/torch/views.hpp"

#define OPTAP_CPU_NEW "_ZN3c1025ProfiledCPUMemoryReporter3NewEPvm"
#define OPTAP_CPU_DELETE "_ZN3c1025ProfiledCPUMemoryReporter6DeleteEPv"
#define OPTAP_REPORT "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
#define OPTAP_EXPORT [[gnu::visibility("default")]]

namespace optap::preload {
namespace {

/// One of torch's functions, which ours then calls.
template <class... Arguments>
class Original {
 public:
  explicit constexpr Original(const char* symbol) : symbol_(symbol) {}

  void find_in(const Symbols& torch) {
    if (void* function = nullptr; torch.find(function, symbol_)) function_ = function;
  }

  void call(const void* caller, Arguments... arguments) {
    if (function_.load(std::memory_order_relaxed) == nullptr) [[unlikely]] {
      const KeepErrno keep_errno;
      function_ = find_hidden_function(symbol_, caller, {"libc10.so"});
    }
    if (void* const function = function_.load(std::memory_order_relaxed))
      reinterpret_cast<void (*)(Arguments...)>(function)(arguments...);
  }

 private:
  const char* symbol_;
  std::atomic<void*> function_{nullptr};
};

constinit Original<void*, void*, std::size_t> cpu_new(OPTAP_CPU_NEW);
constinit Original<void*, void*> cpu_delete(OPTAP_CPU_DELETE);
constinit Original<void*, std::int64_t, std::size_t, std::size_t, RawDevice> report(OPTAP_REPORT);
constinit std::atomic<bool> is_on{false};
/// While the job's own profiler watches memory, the CPU's allocator reports twice.
[[gnu::tls_model("initial-exec")]] constinit thread_local bool in_cpu_allocator = false;

struct AllocatingThread {
  explicit AllocatingThread(std::shared_ptr<ThreadRing> shared) : ring(std::move(shared)) {}

  std::shared_ptr<ThreadRing> ring;
};
using Threads = SourceThreads<AllocatingThread>;

[[gnu::noinline]] void write(const void* address, wire::MemoryChange change) {
  const AllocatingThread* const thread = address != nullptr ? Threads::get() : nullptr;
  if (thread == nullptr) return;
  change.address = reinterpret_cast<std::uintptr_t>(address);
  ThreadRing& ring = *thread->ring;
  if (!ring.writer.put(wire::RecordKind::allocation,
                       wire::AllocationRecord{.stack = ring.stacks.current(), .change = change})) {
    ring.writer.drop(wire::Dropped::allocation);
  }
}

}  // namespace

void start_allocations(const char* library) {
  // Looking them up inside an allocator would take the loader's lock under the allocator's.
  const Symbols torch = Symbols::of_loaded(library);
  cpu_new.find_in(torch);
  cpu_delete.find_in(torch);
  report.find_in(torch);
  if (!Threads::start()) return;
  follow_windows(
      [](const wire::Sources* sources) { is_on = sources != nullptr && sources->memory; });
}

OPTAP_EXPORT void on_cpu_new(void* reporter, void* address, std::size_t bytes) asm(OPTAP_CPU_NEW);
OPTAP_EXPORT void on_cpu_delete(void* reporter, void* address) asm(OPTAP_CPU_DELETE);
OPTAP_EXPORT void on_report(void* address, std::int64_t bytes, std::size_t allocated,
                            std::size_t reserved, RawDevice device) asm(OPTAP_REPORT);

void on_cpu_new(void* reporter, void* address, std::size_t bytes) {
  if (is_on && bytes > 0) write(address, {.bytes = static_cast<std::int64_t>(bytes)});
  in_cpu_allocator = true;
  cpu_new.call(__builtin_return_address(0), reporter, address, bytes);
  in_cpu_allocator = false;
}

void on_cpu_delete(void* reporter, void* address) {
  if (is_on) write(address, {});
  in_cpu_allocator = true;
  cpu_delete.call(__builtin_return_address(0), reporter, address);
  in_cpu_allocator = false;
}

// For devices, and for shared and mapped memory.
void on_report(void* address, std::int64_t bytes, std::size_t allocated, std::size_t reserved,
               RawDevice device) {
  if (is_on && !in_cpu_allocator && bytes != 0)
    write(address, {0, bytes, allocated, reserved, device.type, device.index});
  report.call(__builtin_return_address(0), address, bytes, allocated, reserved, device);
}

}  // namespace optap::preload
