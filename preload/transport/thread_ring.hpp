#pragma once

#include <memory>

#include "formats/wire/metadata_records.hpp"
#include "preload/transport/connection.hpp"
#include "preload/transport/per_thread.hpp"
#include "preload/transport/ring_writer.hpp"

namespace optap::preload {

/// Holds the one ring that every source writes to on a thread. The sources' states for that thread
/// share it, and it closes when the last of them goes.
struct alignas(64) ThreadRing {
  explicit ThreadRing(SentRing sent);
  ThreadRing(const ThreadRing&) = delete;
  ThreadRing& operator=(const ThreadRing&) = delete;
  ~ThreadRing() { writer.close(); }

  /// Returns the key of the begin record that has just been written.
  wire::OpKey count_begin() { return {next_key.ring, next_key.ordinal++}; }

  wire::OpKey next_key;
  RingWriter writer;
  wire::SharedRing memory;
  /// Holds the state behind the stack ids of this ring, which the sources share and create.
  std::shared_ptr<void> stack_state;
};

/// Lets threads have rings, and returns false if it cannot. A thread calls `before_each` before it
/// makes its own.
bool start_rings(void (*before_each)());

/// Tells whether the calling thread has made its ring.
bool has_ring();

/// Makes the calling thread's ring if it has none. Returns null if it cannot have one.
std::shared_ptr<ThreadRing> this_threads_ring();

template <class State>
std::unique_ptr<State> create_on_ring() {
  std::shared_ptr<ThreadRing> ring = this_threads_ring();
  return ring ? std::make_unique<State>(std::move(ring)) : nullptr;
}

/// Holds what one source keeps for each thread. A `State` is made from the thread's ring.
template <class State>
struct SourceThreads : PerThread<State, create_on_ring<State>> {
  static bool start() { return has_collector() && SourceThreads::PerThread::start(); }
};

/// Writes to the calling thread's ring. Returns false if it could not.
bool emit_metadata(const wire::MetadataRecord& record);

/// Gives the capture bytes to keep under their `wire::content_id`, in a window or not. Returns
/// false if there was no room for them on the way.
bool send_blob(RingWriter& ring, std::string_view bytes);

}  // namespace optap::preload
