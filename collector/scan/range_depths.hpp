#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "formats/capture/codec/records.hpp"

namespace optap::collector {

/// A user range begins inside calls, such as `__enter__`, that return long before it ends. This
/// finds how many frames stay around the ranges that begin at each stack.
class RangeDepths {
 public:
  void on_thread() { threads_.emplace_back(); }
  void on_begin(const capture::Begin& begin);
  void on_end(const capture::End& end);
  void on_stack(capture::ThreadIndex thread, const trace::Stack& stack);

  /// Returns `stack` without the frames that a range which begins there outlasts.
  [[nodiscard]] const trace::Stack& lasting_part(const trace::Stack& stack) const;

 private:
  struct OpenRange {
    trace::Stack lasting;
    std::uint64_t key = 0;
    std::size_t position = 0;  ///< It counts among the thread's open ops.
  };

  struct Thread {
    std::vector<OpenRange> ranges;
    std::size_t open = 0;
  };

  std::vector<Thread> threads_;
  std::unordered_map<std::uint64_t, std::uint32_t> depths_;  ///< The key is the whole stack's hash.
};

}  // namespace optap::collector
