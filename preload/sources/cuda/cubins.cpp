#include "preload/sources/cuda/cubins.hpp"

#include <algorithm>
#include <cerrno>
#include <new>
#include <utility>

#include "formats/wire/sealed_memfd.hpp"
#include "preload/transport/thread_ring.hpp"

namespace optap::preload {
namespace {

/// NCCL loads all of its kernels as it starts, some 200 MiB, though a job runs few of them.
bool is_too_costly_while_paused(std::string_view cubin) {
  constexpr std::size_t kMaxBytes = std::size_t{1} << 20;
  // A cubin starts with the names of its sections, which hold those of its kernels.
  constexpr std::size_t kBytesOfNames = 4096;
  return cubin.size() > kMaxBytes ||
         std::string_view(cubin.data(), std::min(cubin.size(), kBytesOfNames)).find("nccl") !=
             std::string_view::npos;
}

}  // namespace

void CubinQueue::mark_incomplete() {
  const std::scoped_lock lock(mutex_);
  if (seen_.emplace().second) pending_.emplace_back();
}

// A cubin that is left out is still named in a record, so the capture knows that it lacks it.
void CubinQueue::add(std::string_view bytes, bool is_paused) {
  if (is_paused && is_too_costly_while_paused(bytes)) return mark_incomplete();
  std::string name = wire::content_name(bytes);
  const std::scoped_lock lock(mutex_);
  if (!seen_.insert(name).second) return;
  PendingCubin& cubin = pending_.emplace_back(PendingCubin{std::move(name)});
  if (pending_bytes_ + bytes.size() <= wire::kMaxMemfdBytes)
    cubin.bytes.reset(new (std::nothrow) char[bytes.size()]);
  if (!cubin.bytes) return;
  std::ranges::copy(bytes, cubin.bytes.get());
  pending_bytes_ += cubin.size = bytes.size();
}

bool CubinQueue::send() {
  // Cubins share the collector's queue with new threads, which must not find it full.
  constexpr int kMaxAtOnce = 32;
  std::unique_lock lock(mutex_);
  for (int sent = 0; !pending_.empty(); ++sent) {
    if (sent == kMaxAtOnce) return false;
    PendingCubin& next = pending_.front();  // It stays where it is while others are added.
    lock.unlock();
    if (next.bytes && send_file(wire::PayloadKind::cubin, {next.bytes.get(), next.size}) == EAGAIN)
      return false;
    next.bytes.reset();
    const std::size_t freed = std::exchange(next.size, 0);
    const bool is_sent = emit_metadata(wire::GpuModule{next.name});
    lock.lock();
    pending_bytes_ -= freed;
    if (!is_sent) return false;
    pending_.pop_front();
  }
  return true;
}

}  // namespace optap::preload
