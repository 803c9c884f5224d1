#include "tests/fakes/cuda/cupti/buffers.hpp"

#include <algorithm>
#include <bit>
#include <csignal>
#include <cstring>
#include <random>
#include <unordered_map>
#include <utility>

#include "tests/fakes/cuda/cupti/records.hpp"

namespace standin {
namespace {

constexpr const char* kRequest = "buffer request";

bool runs_on_gpu(const Activity& activity) {
  return activity.kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL ||
         activity.kind == CUPTI_ACTIVITY_KIND_MEMCPY ||
         activity.kind == CUPTI_ACTIVITY_KIND_MEMCPY2 ||
         activity.kind == CUPTI_ACTIVITY_KIND_MEMSET;
}

/// Holds copies of kernel names for one callback. The next callback finds other names there.
class NameCopies {
 public:
  explicit NameCopies(std::vector<Activity>& activities) {
    std::unordered_map<const char*, std::size_t> offsets;
    text().clear();
    for (const Activity& activity : activities) {
      if (activity.name != nullptr && offsets.emplace(activity.name, text().size()).second) {
        text().append(activity.name).push_back('\0');
      }
    }
    for (Activity& activity : activities) {
      if (activity.name != nullptr) activity.name = &text()[offsets[activity.name]];
    }
  }
  NameCopies(const NameCopies&) = delete;
  NameCopies& operator=(const NameCopies&) = delete;
  ~NameCopies() { std::ranges::fill(text(), '?'); }

 private:
  /// It is never destroyed, since exit handlers flush after the thread's destructors have run.
  static std::string& text() {
    thread_local auto* const text = new std::string;
    return *text;
  }
};

}  // namespace

void Buffers::set_callbacks(CUpti_BuffersCallbackRequestFunc request,
                            CUpti_BuffersCallbackCompleteFunc complete) {
  const std::scoped_lock lock(mutex_);
  if (complete != complete_ && !lent_.empty()) {
    refuse("cuptiActivityRegisterCallbacks", "one client's buffers would go to another");
  }
  request_ = request;
  complete_ = complete;
  if (!std::exchange(worker_started_, true)) std::thread([this] { work(); }).detach();
}

void Buffers::enable(std::uint32_t kind, bool on) {
  const std::scoped_lock lock(mutex_);
  const std::uint64_t bit = std::uint64_t{1} << kind;
  if (on == enabled(kind)) return;
  kinds_ ^= bit;
  link_.kinds = std::popcount(kinds_.load());
  if (on && kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
    ++sessions_;
    if (link_.pool_stays_spent == 0) link_.pool_buffers = pool_used_ = 0;
  }
  // As Kineto found, work that is unfinished at a disable stays in CUPTI, and ends at the next
  // enable.
  const std::uint64_t now = link_.now();
  for (Buffer& buffer : held_) {
    for (Activity& activity : buffer.activities) {
      if (activity.kind != kind || !runs_on_gpu(activity)) continue;
      if (!on && activity.end > now) {
        activity.end = UINT64_MAX;
        buffer.held_back = true;
      } else if (on && activity.end == UINT64_MAX) {
        activity.end = now;
        buffer.held_back = false;
      }
    }
  }
}

void Buffers::set_clock(CUpti_TimestampCallbackFunc clock) {
  if (clock_.exchange(clock) == nullptr)
    work_keeps_old_clock_ = sessions_ > 0 && claimed_version(link_) < kRetimingVersion;
}

// As reported of 13.0 Update 1, no buffer of the pool is used twice.
bool Buffers::take_from_pool() {
  if (link_.pool_records == 0) return true;
  if (pool_used_ >= link_.pool_limit * link_.pool_records) return false;
  link_.pool_buffers = (pool_used_++ / link_.pool_records) + 1;
  return true;
}

void Buffers::add(Activity activity) {
  const std::scoped_lock lock(mutex_);
  if (!enabled(activity.kind) || request_ == nullptr) return;
  if (!runs_on_gpu(activity)) return append(activity, 0);

  const std::uint64_t end = activity.end;
  if (take(link_.drop)) {
    ++dropped;
    return;
  }
  if (take(link_.unknown)) append({.start = end, .kind = CUPTI_ACTIVITY_KIND_ENVIRONMENT}, 0);
  if (take(link_.untimed) || !take_from_pool()) {
    activity.start = activity.end = 0;
  } else if (take(link_.backwards)) {
    std::swap(activity.start, activity.end);
  } else if (take(link_.incomplete)) {
    activity.kind = CUPTI_ACTIVITY_KIND_INVALID;
  }
  if (take(link_.nameless)) activity.name = nullptr;
  append(activity, end);
}

void Buffers::append(const Activity& activity, std::uint64_t finished_at) {
  const std::thread::id owner = per_thread ? std::this_thread::get_id() : std::thread::id();
  const std::size_t size = record_size(activity.kind);
  Buffer*& buffer = filling_[owner];
  if (buffer != nullptr &&
      (buffer->used + size > buffer->size || buffer->activities.size() == buffer->max_records ||
       std::ssize(buffer->activities) == link_.buffer_records)) {
    std::exchange(buffer, nullptr)->full = true;
    changed_.notify_all();
  }
  if (buffer == nullptr) buffer = request(owner);
  if (buffer == nullptr) {
    ++dropped;
    return;
  }
  buffer->activities.push_back(activity);
  buffer->used += size;
  buffer->finished_at = std::max(buffer->finished_at, finished_at);
  ++link_.pending;
}

Buffers::Buffer* Buffers::request(std::thread::id owner) {
  Buffer buffer{.owner = owner};
  {
    const Inside inside(link_, Place::kRequest);
    request_(&buffer.memory, &buffer.size, &buffer.max_records);
  }
  if (buffer.memory == nullptr) {
    if (!kCuda13) refuse(kRequest, "a null buffer before CUPTI 12.9");
    return nullptr;
  }
  check_lent(buffer);
  lent_[buffer.memory] = buffer.memory + buffer.size;
  return &held_.emplace_back(std::move(buffer));
}

void Buffers::check_lent(const Buffer& buffer) const {
  const std::span bytes(buffer.memory, buffer.size);
  if (reinterpret_cast<std::uintptr_t>(buffer.memory) % 8 != 0) {
    refuse(kRequest, "a misaligned buffer");
  }
  if (buffer.size < sizeof(KernelRecord)) refuse(kRequest, "a buffer that is too small");
  const auto after = lent_.lower_bound(buffer.memory + buffer.size);
  if (after != lent_.begin() && std::prev(after)->second > buffer.memory) {
    refuse(kRequest, "a buffer that is still lent");
  }
  if (zeroed_by_client &&
      (bytes[0] != 0 || std::memcmp(bytes.data(), &bytes[1], bytes.size() - 1) != 0)) {
    refuse(kRequest, "a buffer that is not zeroed, as was promised");
  }
}

Buffers::List Buffers::take_ready(bool only_full, bool forced) {
  const std::uint64_t now = link_.now();
  List ready;
  for (auto next = held_.begin(); next != held_.end();) {
    const auto buffer = next++;
    const bool is_unfinished = buffer->finished_at > now || buffer->held_back;
    if ((only_full && !buffer->full) || (!forced && is_unfinished)) continue;
    if (!buffer->full) filling_.erase(buffer->owner);
    ready.splice(ready.end(), held_, buffer);
  }
  if (link_.shuffle != 0) ready.reverse();
  return ready;
}

void Buffers::deliver(Buffer& buffer) {
  std::vector<Activity>& activities = buffer.activities;
  if (link_.shuffle != 0) std::ranges::shuffle(activities, std::mt19937(link_.shuffle));
  const NameCopies names(activities);
  const std::uint64_t now = link_.now();
  const CUpti_TimestampCallbackFunc client_clock = clock_;
  const std::uint64_t shift = client_clock != nullptr ? client_clock() - now : 0;

  std::uint8_t* target = buffer.memory;
  for (Activity& activity : activities) {
    if (runs_on_gpu(activity) && activity.end > now) activity.start = activity.end = 0;
    const bool is_shifted = !runs_on_gpu(activity) || !work_keeps_old_clock_;
    if (activity.start != 0 && is_shifted) activity.start += shift;
    if (activity.end != 0 && is_shifted) activity.end += shift;
    write_record(activity, target);
    target += record_size(activity.kind);
  }
  {
    const std::scoped_lock lock(mutex_);
    lent_.erase(buffer.memory);
  }
  const Inside inside(link_, Place::kCompletion);
  const std::uint64_t before = nanoseconds(CLOCK_THREAD_CPUTIME_ID);
  complete_.load()(nullptr, 0, buffer.memory, buffer.size, buffer.used);
  link_.completion_ns += static_cast<std::int64_t>(nanoseconds(CLOCK_THREAD_CPUTIME_ID) - before);
  link_.delivered += std::ssize(activities);
  link_.pending -= std::ssize(activities);
}

void Buffers::flush(bool forced) {
  std::unique_lock lock(mutex_);
  List ready = take_ready(false, forced);
  if (link_.worker_only != 0) {
    queued_ += ready.size();
    for_worker_.splice(for_worker_.end(), ready);
    changed_.notify_all();
  }
  const std::uint64_t queued = queued_;
  lock.unlock();
  for (Buffer& buffer : ready) deliver(buffer);
  lock.lock();
  changed_.wait(lock, [&] { return worked_ >= queued; });
  ++link_.flushes;
}

void Buffers::abandon() {
  const std::scoped_lock lock(mutex_);
  kinds_ = 0;
  filling_.clear();
  held_.clear();
}

void Buffers::work() {
  sigset_t signals;
  sigfillset(&signals);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);

  std::unique_lock lock(mutex_);
  while (true) {
    List ready = take_ready(true, false);
    queued_ += ready.size();
    ready.splice(ready.begin(), for_worker_);
    if (ready.empty()) {
      changed_.wait_for(lock, std::chrono::milliseconds(20));
      continue;
    }
    lock.unlock();
    for (Buffer& buffer : ready) deliver(buffer);
    lock.lock();
    worked_ += ready.size();
    changed_.notify_all();
  }
}

}  // namespace standin
