#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <unordered_map>

#include "formats/capture/codec/records.hpp"
#include "formats/trace/replay.hpp"
#include "tools/processor/gpu/gpu_ranges.hpp"

namespace optap::tools {

/// Says which op and which ranges a thread is in.
struct LaunchContext {
  trace::OpId op = trace::OpId::none;
  HostRangePtr range;
  std::shared_ptr<const trace::Cause> cause;
  /// It is set if the op launches this file's kernel.
  const trace::GeneratedFile* source = nullptr;
  /// The op is this collective's call, or is inside it.
  std::shared_ptr<const trace::Collective> collective;
};

/// Remembers each thread's recent contexts, for records that come late with only a tid and a time.
class LaunchContexts {
 public:
  void add_thread(std::int32_t tid);
  /// From `time` on, the thread is in `context`.
  void move(capture::ThreadIndex thread, trace::Time time, LaunchContext context);
  /// Ops of the thread may be missing between these two times.
  void forget(capture::ThreadIndex thread, trace::Time begin, trace::Time end);

  [[nodiscard]] const LaunchContext& now(capture::ThreadIndex thread) const {
    return threads_[thread].now;
  }
  /// Returns nothing if the context at that time is not known.
  [[nodiscard]] std::optional<LaunchContext> find(std::int32_t tid, trace::Time time) const;

 private:
  struct Interval {
    trace::Time from{};
    std::optional<LaunchContext> context;
  };

  struct Thread {
    LaunchContext now;
    std::deque<Interval> intervals;
    const Thread* earlier = nullptr;  ///< That thread had the same tid.
  };

  std::uint64_t moves_ = 0;
  std::deque<Thread> threads_;
  std::unordered_map<std::int32_t, const Thread*> by_tid_;
};

}  // namespace optap::tools
