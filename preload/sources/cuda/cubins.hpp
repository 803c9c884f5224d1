#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <string_view>

namespace optap::preload {

/// Holds the cubins that the job has loaded until the collector has them. GpuReporter owns it. The
/// job's threads add to it, and only the flusher sends.
class CubinQueue {
 public:
  /// Copies the cubin, unless it has come before or would cost a paused job too much.
  void add(std::string_view bytes, bool is_paused);
  /// Has the capture say that the process has loaded cubins which it does not name.
  void mark_incomplete();

  /// Sends some cubins, and returns whether that was all.
  bool send();

 private:
  struct PendingCubin {
    std::string name;
    std::unique_ptr<char[]> bytes;  ///< It is null once sent, or if there was no room.
    std::size_t size = 0;
  };

  std::mutex mutex_;
  std::set<std::string> seen_;
  std::deque<PendingCubin> pending_;
  std::size_t pending_bytes_ = 0;
};

}  // namespace optap::preload
