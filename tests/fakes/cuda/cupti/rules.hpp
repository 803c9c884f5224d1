// These rules say what a tracer may ask of CUPTI, and when. Breaking a rule aborts.
#pragma once

#include <thread>

#include "tests/fakes/cuda/link.hpp"

namespace standin {

/// Says what a call does. A setting must be made while no kind is enabled.
enum class Step { kSubscribe, kSetting, kKind, kFlush, kForcedFlush, kOther };

class Rules {
 public:
  explicit Rules(Link& link);

  /// Checks any caller, the job's own profiler too.
  void check_place(const char* function, Step step) const;
  /// Checks the tracer. A session lasts while any kind is enabled.
  void check(const char* function, Step step, bool in_session, bool has_buffers);
  /// Checks a CUDA call that will be recorded.
  void check_recording() const;

  void subscribed() { set(Phase::kSubscribed); }
  void refused() { set(Phase::kRefused); }
  void unsubscribed() { set(Phase::kUnsubscribed); }
  /// A tracer may go on without callbacks beside a profiler that has subscribed in its place.
  void profiler_subscribed() { shares_ = true; }
  void session_ended();
  void failed_fatally();
  /// A client whose calls fail may be unable to stop.
  void excuse() { excused_ = true; }
  [[nodiscard]] bool usable() const;

 private:
  enum class Phase { kAbsent, kSubscribed, kRefused, kUnsubscribed, kFatal };

  void set(Phase phase);
  void check_phase(const char* function, Step step) const;

  Link& link_;
  std::mutex mutex_;
  std::atomic<Phase> phase_ = Phase::kAbsent;
  std::atomic<bool> shares_;
  bool flushed_finally_ = false;
  std::atomic<bool> excused_;
  /// This thread forced a flush outside exit.
  std::atomic<std::thread::id> forced_by_;
  std::thread::id failed_on_;
  std::uint64_t failed_at_ = 0;
};

}  // namespace standin
