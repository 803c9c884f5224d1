#include "preload/sources/cuda/job_profiler.hpp"

#include <algorithm>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "formats/wire/clock.hpp"

namespace optap::preload {
namespace {

/// Kineto resets an attribute of CUPTI just after its last flush.
constexpr std::chrono::milliseconds kQuietTime{200};

/// Kineto enables these kinds, and `change_times` knows the times in each.
constexpr CUpti_ActivityKind kKnownKinds[] = {
    CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
    CUPTI_ACTIVITY_KIND_MEMCPY2,           CUPTI_ACTIVITY_KIND_MEMSET,
    CUPTI_ACTIVITY_KIND_RUNTIME,           CUPTI_ACTIVITY_KIND_DRIVER,
    CUPTI_ACTIVITY_KIND_OVERHEAD,          CUPTI_ACTIVITY_KIND_SYNCHRONIZATION,
    CUPTI_ACTIVITY_KIND_CUDA_EVENT,        CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION};

constexpr std::uint64_t bit_of(CUpti_ActivityKind kind) {
  return std::uint64_t{1} << kind;
}

template <class Convert>
void change_times(CUpti_Activity* record, std::uint32_t version, const Convert& convert) {
  const auto span = [&](auto* typed) {
    typed->start = convert(typed->start);
    typed->end = convert(typed->end);
  };
  switch (record->kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
      return span(reinterpret_cast<CUpti_ActivityKernel9*>(record));
    case CUPTI_ACTIVITY_KIND_MEMCPY:
      return span(reinterpret_cast<CUpti_ActivityMemcpy5*>(record));
    case CUPTI_ACTIVITY_KIND_MEMCPY2:
      return span(reinterpret_cast<CUpti_ActivityMemcpyPtoP4*>(record));
    case CUPTI_ACTIVITY_KIND_MEMSET:
      return span(reinterpret_cast<CUpti_ActivityMemset4*>(record));
    case CUPTI_ACTIVITY_KIND_RUNTIME:
    case CUPTI_ACTIVITY_KIND_DRIVER:
      return span(reinterpret_cast<CUpti_ActivityAPI*>(record));
    case CUPTI_ACTIVITY_KIND_OVERHEAD:
      return span(reinterpret_cast<CUpti_ActivityOverhead*>(record));
    case CUPTI_ACTIVITY_KIND_SYNCHRONIZATION:
      return span(reinterpret_cast<CUpti_ActivitySynchronization*>(record));
    case CUPTI_ACTIVITY_KIND_CUDA_EVENT:
      if (version >= kCuptiTimesEvents) {
        auto* const event = reinterpret_cast<CUpti_ActivityCudaEvent2*>(record);
        event->deviceTimestamp = convert(event->deviceTimestamp);
      }
      return;
    default:
      return;
  }
}

template <class Pointer>
Pointer pointer_argument(const InterceptedCall& call, std::size_t index) {
  return reinterpret_cast<Pointer>(call.arguments[index]);  // NOLINT(performance-no-int-to-ptr)
}

/// With this setting, Kineto shuts CUPTI down after each session, from a thread of its own.
bool kineto_tears_down() {
  const char* const setting = std::getenv("TEARDOWN_CUPTI");
  return setting != nullptr && std::string_view(setting) == "1";
}

}  // namespace

void JobProfiler::end_call() {
  last_call_ = wire::monotonic_now();
  --calls_in_progress_;
}

CUptiResult JobProfiler::serve(const InterceptedCall& call) {
  switch (call.entry) {
    case CuptiEntry::set_thread_ids:
      thread_ids_ = static_cast<CUpti_ActivityThreadIdType>(call.arguments[0]);
      break;
    case CuptiEntry::subscribe:
      break;
    case CuptiEntry::set_attribute:
      if (static_cast<std::uint32_t>(call.arguments[0]) ==
          CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER)
        has_set_zeroing_ = true;
      break;
    case CuptiEntry::register_clock:
      return register_clock(call);
    case CuptiEntry::register_buffers:
      if (call.arguments[0] == 0 || call.arguments[1] == 0) break;
      on_complete_ = pointer_argument<CUpti_BuffersCallbackCompleteFunc>(call, 1);
      on_request_ = pointer_argument<CUpti_BuffersCallbackRequestFunc>(call, 0);
      is_recording_ = true;
      return register_own_();
    case CuptiEntry::enable:
    case CuptiEntry::disable:
      return switch_kind(call);
    case CuptiEntry::filter_call:
      if (static_cast<std::uint8_t>(call.arguments[1]) == 0) break;
      [[fallthrough]];
    case CuptiEntry::other:
      give_clock_to_cupti();
      is_recording_ = on_request_ != nullptr;
      break;
  }
  return call.pass_on();
}

CUptiResult JobProfiler::register_clock(const InterceptedCall& call) {
  const auto clock = pointer_argument<CUpti_TimestampCallbackFunc>(call, 0);
  if (clock == nullptr || cupti_has_its_clock_) return call.pass_on();
  const ClockSample now = read_clocks(clock);
  const std::scoped_lock lock(mutex_);
  clock_registration_ = call;
  first_sample_ = now;
  return CUPTI_SUCCESS;
}

CUptiResult JobProfiler::switch_kind(const InterceptedCall& call) {
  const auto kind = static_cast<CUpti_ActivityKind>(call.arguments[0]);
  const bool is_known = std::ranges::count(kKnownKinds, kind) > 0;
  if (call.entry == CuptiEntry::enable) {
    is_recording_ = on_request_ != nullptr;
    if (!is_known) give_clock_to_cupti();
    if (is_known) used_kinds_ |= kinds_ |= bit_of(kind);
  } else if (is_known) {
    kinds_ &= ~bit_of(kind);
    if (kineto_tears_down()) mark_untrackable();
  }
  return call.pass_on();
}

// Records that optap cannot convert must be made on the profiler's clock, which then stays.
void JobProfiler::give_clock_to_cupti() {
  mark_untrackable();
  cupti_has_its_clock_ = true;
  std::unique_lock lock(mutex_);
  const InterceptedCall registration = std::exchange(clock_registration_, {});
  lock.unlock();
  if (registration.function != nullptr) static_cast<void>(registration.pass_on());
}

bool JobProfiler::has_finished() {
  const std::scoped_lock lock(mutex_);
  return !is_untrackable_ && calls_in_progress_ == 0 && kinds_ == 0 && buffers_.empty() &&
         wire::monotonic_now() - last_call_.load() > kQuietTime;
}

bool JobProfiler::end_session() {
  is_recording_ = false;
  return (used_kinds_.exchange(0) & bit_of(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)) != 0;
}

bool JobProfiler::request_buffer(std::uint8_t** buffer, std::size_t* size,
                                 std::size_t* max_records) {
  if (!is_recording_) return false;
  begin_call();
  on_request_.load()(buffer, size, max_records);
  if (*buffer != nullptr) {
    const std::scoped_lock lock(mutex_);
    buffers_.push_back(*buffer);
  }
  end_call();
  return true;
}

bool JobProfiler::complete_buffer(CUcontext context, std::uint32_t stream, std::uint8_t* buffer,
                                  std::size_t size, std::size_t filled) {
  {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(buffers_, buffer);
    if (found == buffers_.end()) return false;
    buffers_.erase(found);
    begin_call();
  }
  convert_times({buffer, filled});
  on_complete_.load()(context, stream, buffer, size, filled);
  end_call();
  return true;
}

JobProfiler::ClockSample JobProfiler::read_clocks(CUpti_TimestampCallbackFunc clock) const {
  constexpr int kTries = 4;
  ClockSample best;
  std::uint64_t least_spread = UINT64_MAX;
  for (int attempt = 0; attempt < kTries; ++attempt) {
    std::uint64_t cupti = 0;
    const std::uint64_t before = clock();
    const bool has_read = api_.timestamp(&cupti) == CUPTI_SUCCESS;
    const std::uint64_t spread = clock() - before;
    if (!has_read || spread >= least_spread) continue;
    least_spread = spread;
    best = {cupti, before + (spread / 2)};
  }
  return best;
}

// The times lie between the session's start and now, so a line through those two fits them.
void JobProfiler::convert_times(std::span<std::uint8_t> buffer) {
  std::unique_lock lock(mutex_);
  if (clock_registration_.function == nullptr) return;
  const auto clock = pointer_argument<CUpti_TimestampCallbackFunc>(clock_registration_, 0);
  const ClockSample first = first_sample_;
  lock.unlock();

  const ClockSample now = read_clocks(clock);
  const auto distance = [](std::uint64_t from, std::uint64_t to) {
    return static_cast<double>(static_cast<std::int64_t>(to - from));
  };
  const double elapsed = distance(first.cupti, now.cupti);
  const double rate = elapsed > 0 ? distance(first.profiler, now.profiler) / elapsed : 1;
  const auto convert = [&](std::uint64_t time) -> std::uint64_t {
    if (time == 0) return 0;
    return now.profiler + static_cast<std::int64_t>(rate * distance(now.cupti, time));
  };
  CUpti_Activity* record = nullptr;
  while (api_.next_record(buffer.data(), buffer.size(), &record) == CUPTI_SUCCESS)
    change_times(record, api_.version, convert);
}

}  // namespace optap::preload
