#pragma once

#include "tests/fakes/cuda/cupti/buffers.hpp"
#include "tests/fakes/cuda/cupti/rules.hpp"

namespace standin {

/// Holds CUPTI's state, and turns what the driver does into callbacks and records.
class Tracer final : public Observer {
 public:
  /// There is a switch for each callback id of each domain.
  using Switches = std::array<std::array<std::atomic<bool>, 1024>, CUPTI_CB_DOMAIN_SIZE>;

  explicit Tracer(Link& driver) : link(driver), rules(driver), buffers(driver) {}

  void enter(Call& call) override;
  void leave(Call& call) override;
  void record(const Activity& activity) override;
  void module_loaded(std::uint32_t id, std::span<const char> cubin) override;
  void node_made(std::uint64_t node, std::uint64_t original) override;
  void fail_fatally() override;

  Link& link;
  Rules rules;
  Buffers buffers;

  std::atomic<CUpti_CallbackFunc> subscriber;
  std::atomic<void*> user_data;
  Switches wanted;
  /// These calls leave no record.
  Switches muted;
  std::atomic<CUpti_ActivityThreadIdType> thread_ids = CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT;
  std::atomic<bool> event_timestamps;
  /// This has a bit for each kind that the job's own profiler has enabled.
  std::atomic<std::uint64_t> profiler_kinds;

 private:
  void call_back(Place place, std::uint32_t domain, std::uint32_t cbid, const void* data);
  void call_back(Call& call, CUpti_ApiCallbackSite site);
};

}  // namespace standin
