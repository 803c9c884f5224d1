#pragma once

#include <string>
#include <vector>

#include "preload/cuda/calls.hpp"
#include "preload/cuda/cupti_api.hpp"

namespace optap::preload {

/// What optap asks of CUPTI: which records, which callbacks, and whether they are on.
class Subscription {
 public:
  struct Client {
    CUpti_CallbackFunc on_callback;
    CUpti_BuffersCallbackRequestFunc on_buffer_wanted;
    CUpti_BuffersCallbackCompleteFunc on_buffer_filled;
    /// False once CUPTI must not be called, which may come about inside any call.
    bool (*is_live)();
    void (*lacks)(const char* what, const std::string& failure);
  };

  Subscription(const CuptiApi& api, const CudaCalls& calls, const Client& client)
      : api_(api), calls_(calls), client_(client) {}

  /// These two return why they could not, or "".
  std::string subscribe();
  std::string enable_records();
  void enable_callbacks();

  void turn(bool on);
  /// False if some may still be on.
  bool disable_records();
  void release();

 private:
  void filter_noise();
  void watch_launches(bool on);

  const CuptiApi& api_;
  const CudaCalls& calls_;
  Client client_;
  CUpti_SubscriberHandle subscriber_ = nullptr;
  std::vector<CUpti_ActivityKind> enabled_;
};

}  // namespace optap::preload
