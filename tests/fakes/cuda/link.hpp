// The stand-in driver shares these with the stand-in CUPTI. Each of the two is built against one
// release of NVIDIA's headers, so nothing here may depend on those.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace standin {

/// Ends the process for a broken rule.
[[noreturn]] inline void refuse(std::string_view function, std::string_view rule) {
  std::fprintf(stderr, "cuda stand-in: %.*s: %.*s\n", static_cast<int>(function.size()),
               function.data(), static_cast<int>(rule.size()), rule.data());
  std::abort();
}

inline std::uint64_t nanoseconds(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return (time.tv_sec * 1'000'000'000ULL) + time.tv_nsec;
}

/// Holds any activity record, before it has the layout of a release. standin.py mirrors it.
struct Activity {
  std::uint64_t start, end, bytes, graph_node, event_sync;
  /// The name must outlive the process's last flush.
  const char* name;
  std::uint32_t kind, cbid, correlation, thread, result;
  std::uint32_t device, context, stream, graph, event, sync_type;
  std::uint32_t copy_kind, source_kind, target_kind, target_device, target_context, value;
  std::uint32_t registers, static_shared, dynamic_shared, local;
  std::array<std::uint32_t, 3> grid, block, cluster;
};

/// Describes a runtime or driver call in progress.
struct Call {
  std::uint32_t domain, cbid, correlation;
  std::uint64_t start, correlation_data;
  std::uint32_t result;
  /// A graph launch has this as its first parameter. It points to the graph's id.
  const void* graph;
};

/// The driver tells the stand-in CUPTI what it does through this interface.
class Observer {
 public:
  virtual ~Observer() = default;
  virtual void enter(Call& call) = 0;
  virtual void leave(Call& call) = 0;
  virtual void record(const Activity& activity) = 0;
  virtual void module_loaded(std::uint32_t id, std::span<const char> cubin) = 0;
  /// `original` is 0 unless the node is a copy.
  virtual void node_made(std::uint64_t node, std::uint64_t original) = 0;
  virtual void fail_fatally() = 0;
};

/// Says which client code a thread is running for the stand-in.
enum class Place { kOutside, kInjection, kApi, kResource, kState, kRequest, kCompletion };

/// Holds the settings and counts. standin.py lists what each means.
struct Values {
  using Value = std::atomic<std::int64_t>;
  Value devices{1}, init_ms, disable_ms, kernel_ns{2000}, lazy, clock_step;
  Value cupti_version, subscribed, shuffle, buffer_records, worker_only;
  Value drop, untimed, backwards, nameless, unknown, incomplete;
  Value pool_records, pool_stays_spent, ctypes_profiler;
  Value injections, delivered, flushes, completion_ns, kinds, subscribers, pool_buffers;
  Value pool_limit{250};
  /// Every launch writes these. Beside the others, they would slow the benchmark's launches
  /// whenever another thread reads records.
  alignas(128) Value correlation{1};
  Value pending;
  std::array<char, 112> gap{};
};

/// Uses up one of a setting that counts down.
inline bool take(Values::Value& left) {
  std::int64_t now = left;
  while (now > 0 && !left.compare_exchange_weak(now, now - 1)) {
  }
  return now > 0;
}

/// The driver owns this, and the stand-in CUPTI gets it from standin_link().
class Link : public Values {
 public:
  virtual ~Link() = default;
  virtual Place& place() = 0;
  /// Logs a call, and tells whether it is the one that has to fail.
  virtual bool fails(std::string_view function) = 0;

  [[nodiscard]] std::uint64_t now() const { return nanoseconds(CLOCK_REALTIME) + clock_step; }

  std::atomic<Observer*> observer;
  /// A CUPTI that comes late gets the record of each context so far from here.
  std::vector<Activity> contexts;
  std::mutex contexts_mutex;
};

/// Marks the thread as inside client code while it lives.
class Inside {
 public:
  Inside(Link& link, Place place) : place_(link.place()), before_(place_) { place_ = place; }
  Inside(const Inside&) = delete;
  Inside& operator=(const Inside&) = delete;
  ~Inside() { place_ = before_; }

 private:
  Place& place_;
  Place before_;
};

}  // namespace standin
