#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <span>
#include <vector>

#include "preload/sources/cuda/cupti_api.hpp"
#include "preload/sources/cuda/interception.hpp"

namespace optap::preload {

/// Follows the job's own profiler, such as torch.profiler, through its calls into CUPTI.
///
/// CUPTI has room for one pair of buffer callbacks and one clock, and cannot give either back. So
/// it keeps optap's callbacks and its own clock. While the profiler records, optap passes each
/// request for a buffer on to it, and puts the records on the profiler's clock before it returns
/// them. That also spares the profiler a fault of CUPTI before 13.3, which leaves GPU work on the
/// old clock when a new one is registered late. The tracer owns this, and any thread may use it.
class JobProfiler {
 public:
  /// `register_own` gives CUPTI optap's buffer callbacks.
  JobProfiler(const CuptiApi& api, CUptiResult (*register_own)())
      : api_(api), register_own_(register_own) {}

  /// These two enclose each of the profiler's calls, including the hand-over before it.
  void begin_call() { ++calls_in_progress_; }
  void end_call();
  /// Carries out a call, after optap has handed CUPTI over.
  CUptiResult serve(const InterceptedCall& call);

  /// From here on, optap cannot tell when the profiler has finished.
  void mark_untrackable() { is_untrackable_ = true; }
  /// The profiler has finished once it has turned all off, has its buffers back, and is quiet.
  [[nodiscard]] bool has_finished();
  /// Makes requests for buffers optap's again. Returns whether the profiler has had kernels on.
  bool end_session();

  [[nodiscard]] bool is_recording() const { return is_recording_; }
  /// Such a promise also binds optap's buffers, for as long as the process lives.
  [[nodiscard]] bool may_promise_zeroed_buffers() const { return has_set_zeroing_; }
  [[nodiscard]] CUpti_ActivityThreadIdType thread_ids() const { return thread_ids_; }

  /// These two return false if the buffer is optap's own.
  bool request_buffer(std::uint8_t** buffer, std::size_t* size, std::size_t* max_records);
  bool complete_buffer(CUcontext context, std::uint32_t stream, std::uint8_t* buffer,
                       std::size_t size, std::size_t filled);

 private:
  struct ClockSample {
    std::uint64_t cupti = 0;
    std::uint64_t profiler = 0;
  };

  [[nodiscard]] ClockSample read_clocks(CUpti_TimestampCallbackFunc clock) const;
  void convert_times(std::span<std::uint8_t> buffer);
  CUptiResult register_clock(const InterceptedCall& call);
  CUptiResult switch_kind(const InterceptedCall& call);
  void give_clock_to_cupti();

  const CuptiApi& api_;
  CUptiResult (*register_own_)();
  std::atomic<CUpti_BuffersCallbackRequestFunc> on_request_{nullptr};
  std::atomic<CUpti_BuffersCallbackCompleteFunc> on_complete_{nullptr};
  std::atomic<CUpti_ActivityThreadIdType> thread_ids_{CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT};
  /// These have a bit for each kind that is on, and for each that has been on in this session.
  std::atomic<std::uint64_t> kinds_{0};
  std::atomic<std::uint64_t> used_kinds_{0};
  std::atomic<int> calls_in_progress_{0};
  std::atomic<std::chrono::nanoseconds> last_call_{};
  std::atomic<bool> is_recording_{false};
  std::atomic<bool> has_set_zeroing_{false};
  std::atomic<bool> is_untrackable_{false};
  std::atomic<bool> cupti_has_its_clock_{false};

  /// The mutex guards the rest. It is never held during a call of CUPTI or of the profiler.
  std::mutex mutex_;
  std::vector<const std::uint8_t*> buffers_;
  InterceptedCall clock_registration_;  ///< If it has a function, CUPTI has not seen it yet.
  ClockSample first_sample_;
};

}  // namespace optap::preload
