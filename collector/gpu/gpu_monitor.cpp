#include "collector/gpu/gpu_monitor.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "collector/gpu/nvml.hpp"
#include "formats/wire/signals_blocked.hpp"

namespace optap::collector {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::nanoseconds kRecordedGpuPeriod = 200ms;
constexpr std::chrono::nanoseconds kPausedGpuPeriod = 1s;
/// NVML's figures for a process's work need about this long to settle.
constexpr std::chrono::nanoseconds kGpuUsersPeriod = 1s;
constexpr std::chrono::nanoseconds kGpuReopenPeriod = 10s;
/// The thread waits this long for an XID error, and then looks at what is due.
constexpr std::chrono::milliseconds kXidWait = 100ms;
constexpr std::chrono::seconds kNvmlPatience = 5s;
/// NVML takes locks of the driver that the job needs too. So after a round, it is left alone for
/// this many times as long.
constexpr int kNvmlRestFactor = 20;
constexpr std::chrono::nanoseconds kLongestNvmlRest = 10s;
constexpr std::chrono::milliseconds kNvmlClosingTime = 300ms;
constexpr std::size_t kMostXidCodes = 256;

}  // namespace

struct GpuMonitor::Shared {
  wire::TickSource tick_source{};

  std::mutex mutex;  ///< It guards all that follows.
  std::condition_variable changed;
  Watches watches;
  JobProcesses job;
  GpuSnapshots snapshots;  ///< It has the keys of `watches`.
  /// The thread last came back from NVML, or was woken, at this time.
  std::chrono::nanoseconds heartbeat{};
  bool is_polling = false;
  bool must_stop = false;
};

/// Does the thread's work for as long as there are GPUs to watch.
class GpuMonitor::Poller {
 public:
  explicit Poller(Shared& shared) : shared_(shared) {}

  static void run(Shared& shared) {
    pthread_setname_np(pthread_self(), "optap-nvml");
    for (;;) {
      std::unique_lock lock(shared.mutex);
      shared.is_polling = false;
      shared.changed.notify_all();
      shared.changed.wait(lock, [&] { return shared.must_stop || !shared.watches.empty(); });
      if (shared.must_stop) return;
      shared.is_polling = true;
      lock.unlock();
      try {
        for (Poller poller(shared); poller.take_orders();) poller.work();
      } catch (const std::exception&) {
        std::this_thread::sleep_for(kGpuReopenPeriod);  // The collector must go on storing ops.
      }
    }
  }

 private:
  using Time = std::chrono::nanoseconds;

  struct Gpu {
    Watch watch;
    std::optional<Nvml::Device> device;
    Time next_open{};
    Time state_read{};
    Time users_read{};
    wire::Ticks users_ticks;
    bool had_outsiders = false;
  };

  /// Returns false if there is nothing left to watch.
  bool take_orders() {
    const std::scoped_lock lock(shared_.mutex);
    shared_.heartbeat = wire::monotonic_now();
    std::erase_if(gpus_, [&](const auto& one) { return !shared_.watches.contains(one.first); });
    for (const auto& [uuid, watch] : shared_.watches) gpus_[uuid].watch = watch;
    job_ = shared_.job;
    return !shared_.must_stop && !gpus_.empty();
  }

  void work() {
    for (auto& [uuid, gpu] : gpus_) {
      if (!gpu.device && wire::monotonic_now() >= gpu.next_open) open(uuid, gpu);
    }
    if (const Time now = wire::monotonic_now(); now >= rest_until_) {
      for (auto& [uuid, gpu] : gpus_) {
        if (gpu.device) read(uuid, gpu, now);
      }
      rest_until_ =
          now + std::min((wire::monotonic_now() - now) * kNvmlRestFactor, kLongestNvmlRest);
    }
    if (const std::optional<Nvml::Xid> xid = nvml_.wait_for_xid(kXidWait)) count(*xid);
  }

  void open(const std::string& uuid, Gpu& gpu) {
    const Nvml::Result<Nvml::Device> opened = nvml_.open(uuid);
    gpu.device = opened.value;
    gpu.next_open = wire::monotonic_now() + kGpuReopenPeriod;
    publish(uuid, [&](GpuSnapshot& snapshot) { snapshot.problem = opened.problem; });
  }

  void read(const std::string& uuid, Gpu& gpu, Time now) {
    if (now - gpu.state_read >= (gpu.watch.is_recorded ? kRecordedGpuPeriod : kPausedGpuPeriod)) {
      gpu.state_read = now;
      const Nvml::Result<trace::GpuState> state = nvml_.read_state(*gpu.device);
      publish(uuid, [&](GpuSnapshot& snapshot) {
        snapshot.state = state.value;
        snapshot.state_ticks = ticks_now();
        snapshot.problem = state.problem;
        snapshot.xid_problem = nvml_.xid_problem(*gpu.device);
      });
    }
    if (!gpu.watch.is_recorded) {
      // The first reading of the next window must not reach back over the pause.
      gpu.device->last_sample.reset();
      gpu.users_ticks = {};
      gpu.had_outsiders = false;
    } else if (now - gpu.users_read >= kGpuUsersPeriod) {
      gpu.users_read = now;
      read_users(uuid, gpu);
    }
  }

  void read_users(const std::string& uuid, Gpu& gpu) {
    const GpuProcesses processes = nvml_.read_processes(*gpu.device);
    const wire::Ticks ticks = ticks_now();
    GpuUsers users = find_users(processes, job_, gpu.watch.most_traced);
    // A process of the job that has just begun or ended may upset one count, but not two.
    const bool counts_outsiders =
        users.sharing.is_lower_bound != 0 && trace::if_known(users.sharing.outsiders);
    if (!std::exchange(gpu.had_outsiders, counts_outsiders) && counts_outsiders)
      users = count_users(processes, std::nullopt);
    if (const wire::Ticks last = std::exchange(gpu.users_ticks, ticks); last.count != 0)
      users.sharing.length = ticks.count - last.count;
    publish(uuid, [&](GpuSnapshot& snapshot) {
      snapshot.users = std::move(users);
      snapshot.users_ticks = ticks;
    });
  }

  void count(const Nvml::Xid& xid) {
    for (const auto& [uuid, gpu] : gpus_) {
      if (!gpu.device || !xid.concerns(*gpu.device)) continue;
      publish(uuid, [&](GpuSnapshot& snapshot) {
        if (snapshot.xids.size() == kMostXidCodes && !snapshot.xids.contains(xid.code)) return;
        GpuSnapshot::XidCount& seen = snapshot.xids[xid.code];
        seen = {seen.count + 1, ticks_now()};
      });
    }
    std::this_thread::sleep_for(1ms);  // A storm of errors must not take a whole core.
  }

  template <class Change>
  void publish(const std::string& uuid, const Change& change) {
    const std::scoped_lock lock(shared_.mutex);
    shared_.heartbeat = wire::monotonic_now();
    if (const auto found = shared_.snapshots.find(uuid); found != shared_.snapshots.end())
      change(found->second);
  }

  [[nodiscard]] wire::Ticks ticks_now() const { return wire::read_ticks(shared_.tick_source); }

  Shared& shared_;
  Nvml nvml_;
  std::map<std::string, Gpu> gpus_;
  JobProcesses job_;
  Time rest_until_{};
};

GpuMonitor::GpuMonitor(wire::TickSource tick_source) : shared_(std::make_shared<Shared>()) {
  shared_->tick_source = tick_source;
}

// NVML's exit handlers should not run beside a call into it, but one that hangs is not waited for.
GpuMonitor::~GpuMonitor() {
  std::unique_lock lock(shared_->mutex);
  shared_->must_stop = true;
  shared_->changed.notify_all();
  shared_->changed.wait_for(lock, kNvmlClosingTime, [&] { return !shared_->is_polling; });
}

void GpuMonitor::watch(Watches gpus, JobProcesses job) {
  const std::scoped_lock lock(shared_->mutex);
  if (shared_->watches.empty()) shared_->heartbeat = wire::monotonic_now();
  std::erase_if(shared_->snapshots, [&](const auto& one) { return !gpus.contains(one.first); });
  for (const auto& [uuid, watch] : gpus) shared_->snapshots.try_emplace(uuid);
  shared_->watches = std::move(gpus);
  shared_->job = std::move(job);
  shared_->changed.notify_one();
  if (has_thread_ || shared_->watches.empty()) return;
  try {
    const wire::SignalsBlocked blocked;
    std::thread([shared = shared_] { Poller::run(*shared); }).detach();
    has_thread_ = true;
  } catch (const std::system_error&) {
    for (auto& [uuid, snapshot] : shared_->snapshots)
      snapshot.problem = "the collector could start no thread for NVML";
  }
}

GpuSnapshots GpuMonitor::latest() const {
  const std::scoped_lock lock(shared_->mutex);
  GpuSnapshots snapshots = shared_->snapshots;
  if (wire::monotonic_now() - shared_->heartbeat < kNvmlPatience) return snapshots;
  for (auto& [uuid, snapshot] : snapshots) {
    snapshot.state.reset();
    snapshot.users.reset();
    if (snapshot.problem.empty())
      snapshot.problem = fmt::format("NVML gave no answer for {} s", kNvmlPatience.count());
  }
  return snapshots;
}

}  // namespace optap::collector
