#include "preload/sources/cuda/reporter.hpp"

#include <cstdlib>
#include <utility>

#include "preload/base/warn.hpp"
#include "preload/transport/thread_ring.hpp"

namespace optap::preload {
namespace {

/// A change between CUPTI's clock and the monotonic one that no drift explains.
constexpr std::int64_t kClockStepNanoseconds = 1'000'000;

}  // namespace

void GpuReporter::add_trouble(Missing missing, const std::string& trouble) {
  {
    const std::scoped_lock lock(mutex_);
    if (!has_collector() || troubles_.find(trouble) != std::string::npos) return;
    troubles_ += (troubles_.empty() ? "" : "; ") + trouble;
    if (missing == Missing::work) coverage_ = wire::GpuStatus::kPartial;
  }
  status_is_told_ = false;
  warn({trouble});
}

void GpuReporter::lacks(Missing missing, const char* what, const std::string& failure) {
  add_trouble(missing, std::string("the GPU trace lacks ") + what + ": " + failure);
}

void GpuReporter::send_status() {
  if (status_is_told_.exchange(true)) return;
  std::unique_lock lock(mutex_);
  const wire::GpuStatus status{api_.path, api_.version, coverage_, troubles_};
  lock.unlock();
  if (!emit_metadata(status)) status_is_told_ = false;
}

void GpuReporter::send_clock() {
  bool failed = false;
  const auto read_theirs = [&] {
    std::uint64_t now = 0;
    failed |= api_.timestamp(&now) != CUPTI_SUCCESS;
    return now;
  };
  const wire::ClockPair pair = wire::read_together(find_session()->tick_source, read_theirs);
  const wire::ClockPair steady = wire::read_together(wire::TickSource::monotonic, read_theirs);
  if (failed) return;
  const auto offset = static_cast<std::int64_t>(steady.other - steady.ticks.count);
  const std::int64_t before = clock_offset_.exchange(offset);
  if (before != 0 && std::abs(offset - before) > kClockStepNanoseconds) ++clock_steps_;
  emit_metadata(wire::GpuClock{pair.ticks.count, pair.other});
}

void GpuReporter::greet_collector() {
  if (std::exchange(greeted_session_, session_number()) == session_number()) return;
  status_is_told_ = has_asked_for_devices_ = false;
  if (find_session()->starter == wire::Starter::attacher) emit_metadata(wire::GpuModule{});
}

void GpuReporter::send_news() {
  greet_collector();
  wire::GpuLoss& loss = untold_loss_;
  loss.dropped += tally.dropped.exchange(0);
  loss.untimed += tally.untimed.exchange(0);
  loss.unreadable += tally.unreadable.exchange(0);
  loss.clock_steps += clock_steps_.exchange(0);
  if (loss.dropped + loss.untimed + loss.unreadable + loss.clock_steps > 0 && emit_metadata(loss))
    loss = {};

  if (tally.driver_is_up && !std::exchange(has_asked_for_devices_, true) &&
      !device_query_.ask(untold_devices_)) {
    lacks(Missing::details, "device properties and occupancy", "the driver did not give them");
  }
  std::erase_if(untold_devices_,
                [](const wire::GpuDevice& device) { return emit_metadata(device); });
  if (tally.has_wrong_ids.exchange(false)) {
    lacks(Missing::details, "the calls and ops of some CUDA graphs' work",
          "CUPTI before 13.1 Update 1 gives graphs wrong ids once it has been stopped and started");
  }
  send_status();
  cubins.send();
}

}  // namespace optap::preload
