#include "preload/transport/blob_sender.hpp"

#include "preload/base/errno_guard.hpp"
#include "preload/transport/connection.hpp"

namespace optap::preload {

// A parcel costs some system calls and fresh pages, but leaves the ring to the ops.
bool hand_over_content(RingWriter& ring, std::string_view bytes) {
  constexpr std::size_t kMostInRing = 120 << 10;
  if (bytes.size() <= kMostInRing)
    return ring.put(wire::RecordKind::content, wire::ContentRecord{}, bytes);
  const ErrnoGuard keep_errno;
  return bytes.size() <= wire::kMaxContentBytes &&
         hand_over_file(wire::PayloadKind::content, bytes) == 0;
}

}  // namespace optap::preload
