#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

#include "preload/sources/cuda/cubins.hpp"
#include "preload/sources/cuda/cupti_api.hpp"
#include "preload/sources/cuda/decoder.hpp"
#include "preload/sources/cuda/devices.hpp"

namespace optap::preload {

/// Tells the collector all about the GPU that is no activity record: the status, clocks, losses,
/// devices and cubins. Only one thread calls `send_news`; any may call the rest.
class GpuReporter {
 public:
  explicit GpuReporter(const CuptiApi& api) : api_(api) {}

  /// Warns of it, unless it has come up before.
  void add_trouble(Missing missing, const std::string& trouble);
  void lacks(Missing missing, const char* what, const std::string& failure);
  void send_status();
  void send_clock();
  /// What finds no room in the ring waits for the next turn.
  void send_news();

  GpuTally tally;
  CubinQueue cubins;

 private:
  void greet_collector();

  const CuptiApi& api_;
  std::mutex mutex_;
  /// All so far, since each status replaces the one before it. The mutex guards it.
  std::string troubles_;
  std::uint64_t coverage_ = wire::GpuStatus::kWhole;  ///< The mutex guards it.
  std::atomic<bool> status_is_told_{false};
  std::atomic<std::int64_t> clock_offset_{0};
  std::atomic<std::uint64_t> clock_steps_{0};
  wire::GpuLoss untold_loss_;
  const DeviceQuery device_query_;
  bool has_asked_for_devices_ = false;
  std::vector<wire::GpuDevice> untold_devices_;
  std::uint32_t greeted_session_ = 0;
};

}  // namespace optap::preload
