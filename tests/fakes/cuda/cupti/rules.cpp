#include "tests/fakes/cuda/cupti/rules.hpp"

#include <pthread.h>

#include "tests/fakes/cuda/cupti/callers.hpp"

namespace standin {
namespace {

/// No client can stop a call that another of its threads has already decided to make.
constexpr std::uint64_t kGraceAfterFatalError = 50'000'000;

std::atomic<bool> forked, shut_down;

}  // namespace

Rules::Rules(Link& link) : link_(link) {
  prepare_stack_walks();
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
  // This stands for CUPTI's destructors, which run before the exit handlers registered earlier.
  std::atexit([] { shut_down = true; });
}

void Rules::check_place(const char* function, Step step) const {
  if (forked) refuse(function, "called in a forked child");
  if (shut_down) refuse(function, "called after shutdown");
  const Place place = link_.place();
  const bool flush = step == Step::kFlush || step == Step::kForcedFlush;
  if (flush && (place == Place::kRequest || place == Place::kCompletion)) {
    refuse(function, "a flush in a buffer callback");
  }
  if (flush && place == Place::kResource) refuse(function, "a flush in a resource callback");
  if (place == Place::kRequest) refuse(function, "called under the lock of a buffer request");
}

void Rules::check_phase(const char* function, Step step) const {
  switch (phase_.load()) {
    case Phase::kAbsent:
      // A flush changes nothing, and tells whether another client has registered its buffers.
      if (step != Step::kSubscribe && step != Step::kFlush)
        refuse(function, "called before cuptiSubscribe");
      break;
    case Phase::kRefused:
      refuse(function, "called after another subscriber was reported");
    case Phase::kUnsubscribed:
      if (step != Step::kSubscribe && !shares_) refuse(function, "called after cuptiUnsubscribe");
      break;
    case Phase::kFatal:
      if (failed_on_ == std::this_thread::get_id() ||
          nanoseconds(CLOCK_MONOTONIC) - failed_at_ > kGraceAfterFatalError) {
        refuse(function, "called after a fatal error");
      }
      break;
    case Phase::kSubscribed:
      break;
  }
}

void Rules::check(const char* function, Step step, bool in_session, bool has_buffers) {
  const bool mid_run = step == Step::kForcedFlush && !exiting();
  const std::scoped_lock lock(mutex_);
  check_phase(function, step);
  if (flushed_finally_ && !excused_ && (step == Step::kKind || step == Step::kFlush)) {
    refuse(function, "tracing goes on after a forced flush");
  }
  if (step == Step::kForcedFlush && in_session) flushed_finally_ = true;
  if (mid_run && in_session) forced_by_ = std::this_thread::get_id();
  if ((step == Step::kSetting && in_session && !excused_) || (step == Step::kKind && !has_buffers))
    refuse(function, "out of order: subscribe, settings and buffer callbacks, kinds");
}

void Rules::session_ended() {
  const std::scoped_lock lock(mutex_);
  flushed_finally_ = false;
  forced_by_ = std::thread::id();
}

void Rules::check_recording() const {
  if (!excused_ && phase_ == Phase::kSubscribed &&
      forced_by_.load() == std::this_thread::get_id()) {
    refuse("cuptiActivityFlushAll", "tracing goes on after a forced flush");
  }
}

void Rules::failed_fatally() {
  const std::scoped_lock lock(mutex_);
  failed_on_ = std::this_thread::get_id();
  failed_at_ = nanoseconds(CLOCK_MONOTONIC);
  phase_ = Phase::kFatal;
}

bool Rules::usable() const {
  return phase_ != Phase::kFatal && !shut_down && !forked;
}

void Rules::set(Phase phase) {
  const std::scoped_lock lock(mutex_);
  if (phase_ != Phase::kFatal) phase_ = phase;
}

}  // namespace standin
