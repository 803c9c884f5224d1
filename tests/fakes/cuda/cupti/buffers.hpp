#pragma once

#include <condition_variable>
#include <list>
#include <map>
#include <thread>
#include <vector>

#include "tests/fakes/cuda/cupti/release.hpp"
#include "tests/fakes/cuda/link.hpp"

namespace standin {

/// Follows the client's activity buffers from request to completion. A full buffer goes back on
/// CUPTI's own thread, and a flushed one on the thread that flushes. The two can be in the
/// completion callback at the same time.
class Buffers {
 public:
  explicit Buffers(Link& link) : link_(link) {}

  void set_callbacks(CUpti_BuffersCallbackRequestFunc request,
                     CUpti_BuffersCallbackCompleteFunc complete);
  [[nodiscard]] bool has_callbacks() const { return complete_ != nullptr; }

  void enable(std::uint32_t kind, bool on);
  [[nodiscard]] bool enabled(std::uint32_t kind) const { return (kinds_ >> kind & 1) != 0; }
  [[nodiscard]] bool tracing() const { return kinds_ != 0; }
  [[nodiscard]] std::uint64_t kinds() const { return kinds_; }
  /// Returns how often the kernel kind has been turned on.
  [[nodiscard]] int sessions() const { return sessions_; }
  void set_clock(CUpti_TimestampCallbackFunc clock);

  /// Does nothing unless its kind is enabled.
  void add(Activity activity);
  void flush(bool forced);
  /// Forgets the buffers, as CUPTI does when it finalizes itself.
  void abandon();

  std::atomic<bool> per_thread = kCuda13;
  std::atomic<bool> zeroed_by_client;
  std::atomic<std::size_t> dropped;

 private:
  struct Buffer {
    std::uint8_t* memory;
    std::size_t size, used, max_records;
    std::thread::id owner;
    bool full;
    /// A kind was disabled while work of that kind in it was unfinished.
    bool held_back;
    /// The last of its GPU work ends then.
    std::uint64_t finished_at;
    std::vector<Activity> activities;
  };
  using List = std::list<Buffer>;

  void append(const Activity& activity, std::uint64_t finished_at);
  bool take_from_pool();
  Buffer* request(std::thread::id owner);
  void check_lent(const Buffer& buffer) const;
  List take_ready(bool only_full, bool forced);
  void deliver(Buffer& buffer);
  [[noreturn]] void work();

  Link& link_;
  std::atomic<std::uint64_t> kinds_;
  std::atomic<int> sessions_;
  std::atomic<CUpti_TimestampCallbackFunc> clock_;
  std::atomic<bool> work_keeps_old_clock_;
  std::int64_t pool_used_ = 0;
  std::atomic<CUpti_BuffersCallbackCompleteFunc> complete_;
  CUpti_BuffersCallbackRequestFunc request_ = nullptr;

  std::mutex mutex_;
  std::condition_variable changed_;
  List held_, for_worker_;
  std::map<std::thread::id, Buffer*> filling_;
  /// This maps the start of each buffer that has not been given back to its end.
  std::map<const std::uint8_t*, const std::uint8_t*> lent_;
  bool worker_started_ = false;
  std::uint64_t queued_ = 0, worked_ = 0;
};

}  // namespace standin
