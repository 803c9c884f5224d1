#pragma once

#include <string>
#include <vector>

#include "preload/sources/cuda/api_calls.hpp"
#include "preload/sources/cuda/reporter.hpp"
#include "preload/sources/cuda/tracer_phase.hpp"

namespace optap::preload {

/// Turns CUPTI's settings, record kinds and callbacks on and off, and remembers which are on.
///
/// Records of the host's calls are on only inside a window. Those of the GPU's work stay on for a
/// session, which lasts until that work has finished. GpuRecorder owns it and holds its mutex while
/// it changes anything. A method that returns a string gives the reason for a failure, or "".
class Subscription {
 public:
  struct Client {
    CUpti_CallbackFunc on_callback;
    CUptiResult (*register_buffers)();
    /// This may forbid calls to CUPTI at any moment, even inside a call.
    const TracerPhase& phase;
  };

  Subscription(const CuptiApi& api, const CudaCalls& calls, const Client& client,
               GpuReporter& reporter)
      : api_(api), calls_(calls), client_(client), reporter_(reporter) {}

  /// Enables no record, and only the callbacks for cubins and fatal errors.
  std::string subscribe();
  void unsubscribe();
  [[nodiscard]] bool is_subscribed() const { return subscriber_ != nullptr; }
  /// It watches the nodes that graphs get too. Returns false if no launch will have a callback.
  bool watch_launches(bool on);

  /// Enables whatever is still off. `finds_contexts` must be false inside the driver's start-up.
  std::string begin_session(bool finds_contexts);
  void enable_calls();
  /// These two return false if something has failed to stop.
  bool disable_calls() { return disable(call_kinds_); }
  bool end_session();
  /// Gives CUPTI the settings that another client expects.
  void restore_defaults(CUpti_ActivityThreadIdType thread_ids);
  /// Records that kernels have been disabled, perhaps by another client.
  void mark_session_ended();

  /// One release may deadlock when kernels are disabled, so there they never are.
  [[nodiscard]] bool can_end_session() const { return api_.version != kCuptiDeadlocks; }
  [[nodiscard]] bool records_kernels() const { return records_kernels_; }
  /// This is about the session that is under way, or else about the next.
  [[nodiscard]] bool has_wrong_graph_ids() const {
    return has_ended_session_ && api_.version < kCuptiKeepsGraphIds;
  }

 private:
  using Kinds = std::vector<CUpti_ActivityKind>;

  std::string configure();
  void limit_pool(bool on);
  void enable(CUpti_ActivityKind kind, const char* what, Kinds& enabled);
  bool disable(Kinds& enabled);

  const CuptiApi& api_;
  const CudaCalls& calls_;
  Client client_;
  GpuReporter& reporter_;
  CUpti_SubscriberHandle subscriber_ = nullptr;
  Kinds call_kinds_;
  Kinds work_kinds_;  ///< This leaves out the kind of kernels.
  bool records_kernels_ = false;
  bool has_ended_session_ = false;
  bool is_configured_ = false;
  bool has_limited_pool_ = false;
  bool event_records_are_cheap_ = false;
};

}  // namespace optap::preload
