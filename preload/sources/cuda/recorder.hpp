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

/// Has CUPTI record what the windows ask for, and nothing between them.
///
///   off -> recording -> settling -> off
///
/// A window's edges come on the job's threads, and never wait for the GPU. As one closes, only the
/// records of calls go off: disabling a kind loses its unfinished work. The flusher ends the
/// session once CUPTI has given back each buffer that it had then. One mutex guards the changes.
/// No callback of CUPTI takes it, and no timed flush holds it.
class GpuRecorder {
 public:
  GpuRecorder(const CuptiApi& api, const CudaCalls& calls, const Subscription::Client& client,
              GpuReporter& reporter);

  /// Returns why it could not, or "".
  std::string subscribe();
  /// At an edge. `driver_is_up` is false inside the driver's start-up.
  void set_enabled(bool on, bool driver_is_up);

  // Only the flusher calls these.
  /// Its regular turn.
  void poll();
  /// Ends any session at once, and records nothing until `resume`. False if CUPTI failed to stop.
  bool suspend();
  /// Leaves CUPTI to another client, once suspended.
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
  bool (*is_live_)();
  GpuReporter& reporter_;
  std::mutex mutex_;
  Subscription subscription_;
  std::atomic<Stage> stage_{Stage::off};
  std::atomic<bool> is_wanted_{false};
  bool is_suspended_ = false;
  bool has_failed_ = false;
  bool has_lost_subscription_ = false;  ///< To the job's profiler, which keeps it.
  bool has_marked_buffers_ = false;
  bool has_restarted_ = false;
};

}  // namespace optap::preload
