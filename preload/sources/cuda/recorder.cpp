#include "preload/sources/cuda/recorder.hpp"

#include <utility>

#include "preload/session/session_state.hpp"
#include "preload/transport/connection.hpp"

namespace optap::preload {
namespace {

/// So much work in a row without times shows that CUPTI's pool on the GPU has run out.
constexpr std::uint64_t kMaxUntimedInARow = 1000;

}  // namespace

GpuRecorder::GpuRecorder(const CuptiApi& api, const CudaCalls& calls,
                         const Subscription::Client& client, GpuReporter& reporter)
    : buffers(find_session()->has_windows),
      api_(api),
      phase_(client.phase),
      reporter_(reporter),
      subscription_(api, calls, client, reporter) {}

std::string GpuRecorder::subscribe() {
  if (!buffers.is_ready()) return "there is no memory for CUPTI's buffers";
  const std::scoped_lock lock(mutex_);
  return subscription_.subscribe();
}

void GpuRecorder::set_enabled(bool on, bool driver_is_up) {
  const std::scoped_lock lock(mutex_);
  is_wanted_ = on;
  if (on && stage_ != Stage::recording) {
    open(driver_is_up);
  } else if (!on && stage_ == Stage::recording) {
    filter.close();
    subscription_.disable_calls();
    has_marked_buffers_ = false;
    enter(Stage::draining);
  }
}

void GpuRecorder::open(bool driver_is_up) {
  if (is_suspended_ || has_failed_ || !phase_.is_live()) return;
  std::string failure;
  if (!subscription_.is_subscribed() && !has_lost_subscription_)
    failure = subscription_.subscribe();
  if (!failure.empty()) return reporter_.report_missing(Missing::work, "all records", failure);

  filter.prepare({subscription_.records_kernels(), subscription_.has_wrong_graph_ids()});
  const bool sees_launches = subscription_.watch_launches(true);
  if (failure = subscription_.begin_session(driver_is_up); !failure.empty()) {
    filter.finish();
    subscription_.watch_launches(false);
    return reporter_.report_missing(Missing::work, "all records", failure);
  }
  subscription_.enable_calls();
  filter.open(sees_launches);
  enter(Stage::recording);
}

void GpuRecorder::enter(Stage stage) {
  if (stage == Stage::draining) ++unsettled_sources;
  if (stage_.exchange(stage) == Stage::draining) --unsettled_sources;
}

void GpuRecorder::poll() {
  if (stage_ == Stage::draining) return drain();
  if (stage_ == Stage::recording) {
    // The release that deadlocks may also crash in a flush, so there buffers come back when full.
    if (subscription_.can_end_session()) {
      flush(0);
    } else {
      reporter_.send_clock();
    }
    check_pool();
  } else if (!has_collector()) {
    // An attach is over, or the collector has died.
    const std::scoped_lock lock(mutex_);
    if (stage_ != Stage::off || subscription_.records_kernels()) return;
    subscription_.restore_defaults(CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT);
    unsubscribe();
  }
}

void GpuRecorder::drain() {
  std::unique_lock lock(mutex_);
  // This comes after the close, so that a launch that was under way then has its record by now.
  if (!std::exchange(has_marked_buffers_, true)) buffers.mark_lent();
  lock.unlock();
  const bool may_bring_more = flush(0) && has_collector();
  lock.lock();
  if (stage_ != Stage::draining || !has_marked_buffers_) return;
  if (may_bring_more && !buffers.marked_are_back()) return;

  filter.finish();
  subscription_.watch_launches(false);
  // Where kernels must stay on, copies and memsets do too: CUPTI's pool has been seen to run out
  // when it traces graphs for their kernels alone.
  if (subscription_.can_end_session() && subscription_.end_session() && !buffers.all_are_back())
    flush(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  if (has_collector()) reporter_.send_pending();
  enter(Stage::off);
}

// Only a new session may give the pool back. If one does not, tracing is all cost and no use.
void GpuRecorder::check_pool() {
  GpuCounters& counters = reporter_.counters;
  if (counters.untimed_run < kMaxUntimedInARow) return;
  const std::scoped_lock lock(mutex_);
  if (stage_ != Stage::recording) return;
  const bool has_stopped = stop();
  counters.untimed_run = 0;
  const bool had_times = counters.has_timed_work.exchange(false);
  has_failed_ = !has_stopped || !subscription_.can_end_session() ||
                (std::exchange(has_restarted_, true) && !had_times);
  const std::string cause = "CUPTI gave no more times, as when its pool on the GPU runs out";
  reporter_.report_problem(
      Missing::work, has_failed_ ? "GPU tracing stopped, because " + cause
                                 : "GPU tracing was restarted, and lacks some work: " + cause);
  open(true);
}

// Only a forced flush brings every buffer back. It does not wait for the GPU.
bool GpuRecorder::stop() {
  if (stage_ == Stage::recording) filter.close();
  if (stage_ != Stage::off) subscription_.watch_launches(false);
  bool has_stopped = subscription_.disable_calls();
  has_stopped &= subscription_.end_session();
  if (stage_ != Stage::off || !buffers.all_are_back())
    has_stopped &= flush(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  filter.finish();
  if (has_collector()) reporter_.send_pending();
  enter(Stage::off);
  return has_stopped;
}

bool GpuRecorder::suspend() {
  const std::scoped_lock lock(mutex_);
  is_suspended_ = true;
  const bool has_stopped = stop();
  reporter_.counters.untimed_run = 0;
  return has_stopped;
}

void GpuRecorder::hand_over(CUpti_ActivityThreadIdType thread_ids, bool unsubscribes) {
  const std::scoped_lock lock(mutex_);
  subscription_.restore_defaults(thread_ids);
  if (!unsubscribes) return;
  unsubscribe();
  has_lost_subscription_ = true;
  reporter_.cubins.mark_incomplete();
}

void GpuRecorder::resume(bool had_session) {
  const std::scoped_lock lock(mutex_);
  if (had_session) subscription_.mark_session_ended();
  is_suspended_ = false;
  if (is_wanted_) open(true);
}

bool GpuRecorder::flush(std::uint32_t flags) {
  if (!phase_.is_live()) return false;
  reporter_.send_clock();
  const CUptiResult result = api_.flush(flags);
  if (result != CUPTI_SUCCESS && phase_.is_live())
    reporter_.report_missing(Missing::work, "some records",
                             api_.failure("cuptiActivityFlushAll", result));
  std::size_t dropped = 0;
  if (phase_.is_live() && api_.dropped_records(nullptr, 0, &dropped) == CUPTI_SUCCESS)
    reporter_.counters.dropped += dropped;
  return result == CUPTI_SUCCESS;
}

void GpuRecorder::unsubscribe() {
  // The job has made some calls since the latest that left a record.
  constexpr std::uint32_t kUnseenIds = 1 << 16;
  if (!subscription_.is_subscribed()) return;
  subscription_.unsubscribe();
  reporter_.counters.id_offset = reporter_.counters.latest_id + kUnseenIds;
}

}  // namespace optap::preload
