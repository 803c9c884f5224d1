#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "preload/sources/python/abi/views.hpp"
#include "preload/sources/python/stack_reader.hpp"

namespace optap::preload::python {

/// Follows the calls and returns of one thread, and writes where it is after each. Whenever it
/// finds that it has missed some, it starts again from the real frames. The caller must hold the
/// GIL.
class ShadowStack {
 public:
  explicit ShadowStack(std::shared_ptr<ThreadRing> ring);

  /// Returns how many builtins each thread was last inside, by Python's number for the thread.
  static std::map<std::uint64_t, std::size_t> open_builtins();

  /// Is called when no thread's calls will be seen for a while.
  static void forget_all();

  /// These two are for the innermost frame.
  void enter();
  void leave();
  /// These two ignore whatever is not written in C.
  void enter_builtin(const Object* callable);
  void leave_builtin(const Object* callable);

  /// Is called when this thread's calls will go unseen for a while.
  void lose_track();

 private:
  struct Entry {
    const std::byte* frame = nullptr;  ///< A builtin has the frame of its caller.
    const std::byte* code = nullptr;
    StackId stack = 0;
    bool is_builtin = false;
  };

  /// Makes `frame` the innermost Python frame. Returns false if the ring had no room.
  bool arrive_at(FrameView frame);
  bool start_again(FrameView frame);
  template <class Describe>
  bool push(Entry entry, std::uint64_t key, const Describe& describe);
  bool push_frame(FrameView frame);
  void write(bool known);

  using Threads = std::map<std::uint64_t, std::shared_ptr<std::vector<Entry>>>;
  static Threads& all_threads();

  std::shared_ptr<ThreadRing> ring_;
  FrameTable& table_;
  /// It is shared, since a thread ends without the GIL.
  std::shared_ptr<std::vector<Entry>> shared_entries_ = std::make_shared<std::vector<Entry>>();
  std::vector<Entry>& entries_ = *shared_entries_;
  std::uint32_t generation_ = 0;
};

}  // namespace optap::preload::python
