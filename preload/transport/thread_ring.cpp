#include "preload/transport/thread_ring.hpp"

#include <pthread.h>

#include "preload/base/emergency_allocator.hpp"
#include "preload/session/control_thread.hpp"

namespace optap::preload {
namespace {

using SharedThreadRing = std::shared_ptr<ThreadRing>;

std::unique_ptr<SharedThreadRing> create_ring() {
  join_after_fork();
  std::optional<HandedRing> handed = hand_over_ring();
  if (!handed) return nullptr;
  return std::make_unique<SharedThreadRing>(std::make_shared<ThreadRing>(std::move(*handed)));
}
using Rings = PerThread<SharedThreadRing, create_ring>;

}  // namespace

ThreadRing::ThreadRing(HandedRing handed)
    : next_key{.ring = handed.number},
      writer(handed.memory.view(), find_session()->tick_source),
      memory(std::move(handed.memory)) {}

bool start_tracing() {
  static constinit pthread_once_t once = PTHREAD_ONCE_INIT;
  static constinit bool started = false;
  if (find_session() == nullptr) return false;
  pthread_once(&once, [] {
    set_memory_aside();
    started = Rings::start() && watch_forks();
    if (!started || find_session()->starter == wire::Starter::attacher) return;
    begin_process();
    start_orders();
  });
  return started && has_collector();
}

bool has_ring() {
  return Rings::peek() != nullptr;
}

std::shared_ptr<ThreadRing> this_threads_ring() {
  const SharedThreadRing* const ring = Rings::get();
  return ring != nullptr ? *ring : nullptr;
}

bool emit_metadata(const wire::MetadataRecord& note) {
  const std::shared_ptr<ThreadRing> ring = this_threads_ring();
  return ring && ring->writer.write_note(note);
}

}  // namespace optap::preload
