#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <unordered_map>

#include "formats/capture/records.hpp"
#include "formats/trace/replay.hpp"
#include "tools/processor/gpu/gpu_ranges.hpp"

namespace optap::tools {

/// Where in its ops a thread is.
struct LaunchContext {
  trace::OpId op = trace::OpId::none;
  HostRangePtr range;
  std::shared_ptr<const trace::Cause> cause;
  const trace::GeneratedFile* source = nullptr;         ///< If the op is the launch of its kernel.
  std::shared_ptr<const trace::Collective> collective;  ///< Whose call the op is, or is inside.
};

/// Where each thread has been lately, for records that come late and give only a tid and a time.
class LaunchContexts {
 public:
  void add_thread(std::int32_t tid);
  /// From `time` on, the thread is at `context`.
  void move(capture::ThreadIndex thread, trace::Time time, LaunchContext context);
  /// Ops of the thread may be missing between these two.
  void forget(capture::ThreadIndex thread, trace::Time begin, trace::Time end);

  [[nodiscard]] const LaunchContext& now(capture::ThreadIndex thread) const {
    return threads_[thread].now;
  }
  /// Absent if that is not known.
  [[nodiscard]] std::optional<LaunchContext> find(std::int32_t tid, trace::Time time) const;

 private:
  struct Interval {
    trace::Time from{};
    std::optional<LaunchContext> context;
  };

  struct Thread {
    LaunchContext now;
    std::deque<Interval> intervals;
    const Thread* earlier = nullptr;  ///< With the same tid.
  };

  std::uint64_t moves_ = 0;
  std::deque<Thread> threads_;
  std::unordered_map<std::int32_t, const Thread*> by_tid_;
};

}  // namespace optap::tools
