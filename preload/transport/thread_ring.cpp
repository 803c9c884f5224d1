#include "preload/transport/thread_ring.hpp"

#include "preload/base/errno_guard.hpp"

namespace optap::preload {
namespace {

using SharedThreadRing = std::shared_ptr<ThreadRing>;

/// It is null until threads can have rings.
constinit std::atomic<void (*)()> before_new_ring{nullptr};

std::unique_ptr<SharedThreadRing> create_ring() {
  before_new_ring.load()();
  std::optional<SentRing> sent = send_new_ring();
  if (!sent) return nullptr;
  return std::make_unique<SharedThreadRing>(std::make_shared<ThreadRing>(std::move(*sent)));
}
using Rings = PerThread<SharedThreadRing, create_ring>;

}  // namespace

ThreadRing::ThreadRing(SentRing sent)
    : next_key{.ring = sent.number},
      writer(sent.memory.view(), find_session()->tick_source),
      memory(std::move(sent.memory)) {}

bool start_rings(void (*before_each)()) {
  if (Rings::start()) before_new_ring = before_each;
  return before_new_ring != nullptr;
}

bool has_ring() {
  return Rings::peek() != nullptr;
}

std::shared_ptr<ThreadRing> this_threads_ring() {
  const SharedThreadRing* const ring = before_new_ring != nullptr ? Rings::get() : nullptr;
  return ring != nullptr ? *ring : nullptr;
}

bool emit_metadata(const wire::MetadataRecord& record) {
  const std::shared_ptr<ThreadRing> ring = this_threads_ring();
  return ring && ring->writer.write_metadata(record);
}

// A sealed memfd costs some system calls and fresh pages, but leaves the ring to the ops.
bool send_blob(RingWriter& ring, std::string_view bytes) {
  constexpr std::size_t kMaxBytesInRing = 120 << 10;
  if (bytes.size() <= kMaxBytesInRing)
    return ring.put(wire::RecordKind::content, wire::ContentRecord{}, bytes);
  const ErrnoGuard keep_errno;
  return bytes.size() <= wire::kMaxContentBytes &&
         send_file(wire::PayloadKind::content, bytes) == 0;
}

}  // namespace optap::preload
