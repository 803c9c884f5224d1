#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <string>

#include "preload/sources/cuda/buffers.hpp"
#include "preload/sources/cuda/reporter.hpp"
#include "preload/sources/cuda/subscription.hpp"
#include "preload/sources/cuda/window_filter.hpp"

namespace optap::preload {

/// Has CUPTI record inside windows and not between them: off -> recording -> draining -> off.
///
/// Windows open and close on the job's threads, which never wait for the GPU. As one closes, only
/// the records of calls go off, since disabling a kind loses its unfinished work. The flusher ends
/// the session once CUPTI has returned each buffer that it had then. The tracer owns the recorder.
/// One mutex guards the changes. No callback of CUPTI takes it, and no timed flush holds it.
class GpuRecorder {
 public:
  GpuRecorder(const CuptiApi& api, const CudaCalls& calls, const Subscription::Client& client,
              GpuReporter& reporter);

  /// Returns the reason for a failure, or "".
  std::string subscribe();
  /// Opens or closes a window. `driver_is_up` is false inside the driver's start-up.
  void set_enabled(bool on, bool driver_is_up);

  // Only the flusher calls the next four.
  void poll();
  /// Ends any session at once, and records nothing until `resume`. Returns whether CUPTI stopped.
  bool suspend();
  /// Leaves CUPTI to another client. The recorder must be suspended.
  void hand_over(CUpti_ActivityThreadIdType thread_ids, bool unsubscribes);
  /// `had_session` says whether that client has had kernels on.
  void resume(bool had_session);

  [[nodiscard]] bool is_wanted() const { return is_wanted_; }

  BufferPool buffers;
  WindowFilter filter;

 private:
  enum class Stage : std::uint8_t { off, recording, draining };

  void open(bool driver_is_up);
  void enter(Stage stage);
  void drain();
  void check_pool();
  bool stop();
  bool flush(std::uint32_t flags);
  void unsubscribe();

  const CuptiApi& api_;
  const TracerPhase& phase_;
  GpuReporter& reporter_;
  std::mutex mutex_;
  Subscription subscription_;
  std::atomic<Stage> stage_{Stage::off};
  std::atomic<bool> is_wanted_{false};
  bool is_suspended_ = false;
  bool has_failed_ = false;
  bool has_lost_subscription_ = false;  ///< The job's profiler keeps it.
  bool has_marked_buffers_ = false;
  bool has_restarted_ = false;
};

}  // namespace optap::preload
