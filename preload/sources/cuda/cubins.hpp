#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <string_view>

namespace optap::preload {

/// The cubins that the job has loaded, on their way to the capture.
class CubinQueue {
 public:
  /// Copies it, unless it has come before or would cost a paused job too much. Any thread may call
  /// this.
  void add(std::string_view bytes, bool is_paused);
  /// Has the capture say that the process has loaded cubins which it does not name.
  void mark_incomplete();

  /// Hands over some, and says whether that was all. One thread calls this.
  bool send();

 private:
  struct PendingCubin {
    std::string name;
    std::unique_ptr<char[]> bytes;  ///< Null once sent, or if there was no room for them.
    std::size_t size = 0;
  };

  std::mutex mutex_;
  std::set<std::string> seen_;
  std::deque<PendingCubin> pending_;
  std::size_t pending_bytes_ = 0;
};

}  // namespace optap::preload
