#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <vector>

namespace optap::preload {

/// Holds the memory that CUPTI fills with activity records. GpuRecorder owns it, and any thread may
/// use it. CUPTI asks for a buffer while it holds a lock of its own, so the pool calls nothing
/// under its lock but the allocator.
class BufferPool {
 public:
  explicit BufferPool(bool has_windows);

  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  /// Returns false if there is no memory even for the spare.
  [[nodiscard]] bool is_ready() const { return spare_ != nullptr; }

  /// When memory runs out it gives null if `may_refuse`, and else the spare.
  std::uint8_t* acquire(bool may_refuse);
  /// Returns the most records that this thread's next buffer may hold, or 0 for no limit.
  [[nodiscard]] std::size_t next_record_limit() const;
  void release(std::uint8_t* buffer);

  [[nodiscard]] bool all_are_back();
  /// Remembers which buffers CUPTI has now.
  void mark_lent();
  [[nodiscard]] bool marked_are_back();

  /// The spare may be lent twice at once, so its records cannot be trusted.
  [[nodiscard]] bool is_spare(const std::uint8_t* buffer) const { return buffer == spare_; }

 private:
  const bool has_windows_;
  const std::size_t bytes_;
  std::uint8_t* const spare_;
  std::mutex mutex_;
  std::vector<std::uint8_t*> free_;
  std::vector<std::uint8_t*> lent_;
  std::vector<std::uint8_t*> marked_;
};

}  // namespace optap::preload
