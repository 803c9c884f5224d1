#pragma once

#include <string>
#include <vector>

#include "preload/sources/cuda/api_calls.hpp"
#include "preload/sources/cuda/cupti_api.hpp"

namespace optap::preload {

/// What optap asks of CUPTI: which records, which callbacks, and whether they are on.
///
/// Records of the host's calls go on and off at the edges of a window. Those of the GPU's work stay
/// on for a session, which lasts until that work has finished. Not thread-safe.
class Subscription {
 public:
  struct Client {
    CUpti_CallbackFunc on_callback;
    CUptiResult (*register_buffers)();
    /// False once CUPTI must not be called, which may come about inside any call.
    bool (*is_live)();
    void (*report_missing)(Missing missing, const char* what, const std::string& failure);
  };

  Subscription(const CuptiApi& api, const CudaCalls& calls, const Client& client)
      : api_(api), calls_(calls), client_(client) {}

  /// Enables no record, and only the callbacks for cubins and fatal errors. Returns why it could
  /// not, or "".
  std::string subscribe();
  void unsubscribe();
  [[nodiscard]] bool is_subscribed() const { return subscriber_ != nullptr; }
  /// False if no launch will have a callback.
  bool watch_launches(bool on);

  /// Does what is still to do. `finds_contexts` must be false inside the driver's start-up. Returns
  /// why it could not, or "".
  std::string begin_session(bool finds_contexts);
  void enable_calls();
  /// These two are false if something has failed to stop.
  bool disable_calls() { return disable(call_kinds_); }
  bool end_session();
  /// Gives CUPTI the settings that another client expects.
  void restore_defaults(CUpti_ActivityThreadIdType thread_ids);
  /// Kernels have been disabled, perhaps by another client.
  void mark_session_ended();

  /// False for the release that may deadlock when kernels are disabled, so that they never are.
  [[nodiscard]] bool can_end_session() const { return api_.version != kCuptiDeadlocks; }
  [[nodiscard]] bool records_kernels() const { return records_kernels_; }
  /// In the session that is under way, or else in the next.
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
  CUpti_SubscriberHandle subscriber_ = nullptr;
  Kinds call_kinds_;
  Kinds work_kinds_;  ///< Without kernels.
  bool records_kernels_ = false;
  bool has_ended_session_ = false;
  bool is_configured_ = false;
  bool has_limited_pool_ = false;
  bool event_records_are_cheap_ = false;
};

}  // namespace optap::preload
