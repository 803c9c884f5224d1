#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace optap::preload {

/// The memory that CUPTI fills with activity records. It takes no lock, since CUPTI asks for a
/// buffer while it holds one of its own.
class BufferPool {
 public:
  static constexpr std::size_t kBytes = std::size_t{1} << 20;

  BufferPool();

  /// False if there is no memory even for the spare.
  [[nodiscard]] bool is_ready() const { return spare_ != nullptr; }

  /// When memory runs out it gives null if `may_refuse`, and else the spare.
  std::uint8_t* lend(bool may_refuse);
  void take_back(std::uint8_t* buffer);

  [[nodiscard]] bool all_are_back() const { return lent_ <= 0; }

  /// The spare may be lent twice at once, so its records cannot be trusted.
  [[nodiscard]] bool is_spare(const std::uint8_t* buffer) const { return buffer == spare_; }

 private:
  /// Many, since freeing so large a block changes how malloc serves the job.
  std::array<std::atomic<std::uint8_t*>, 32> free_{};
  std::uint8_t* spare_;
  std::atomic<int> lent_{0};
};

}  // namespace optap::preload
