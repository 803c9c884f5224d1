#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "formats/wire/control_block.hpp"
#include "formats/wire/ring.hpp"
#include "formats/wire/unique_fd.hpp"

namespace boost::interprocess {
class mapped_region;  // NOLINT(readability-identifier-naming)
}

namespace optap::wire {

struct SamplingBlock;

/// Maps a sealed file into this process, and keeps it out of forked children.
class SharedMemory {
 public:
  SharedMemory(SharedMemory&&) noexcept;
  SharedMemory& operator=(SharedMemory&&) noexcept;
  ~SharedMemory();

  explicit operator bool() const { return region_ != nullptr; }

 protected:
  /// On failure it is empty and errno says why. A file that could shrink under us is refused.
  SharedMemory(const UniqueFd& file, bool (*is_right_size)(std::size_t bytes)) noexcept;

  [[nodiscard]] std::span<Word> words() const;

 private:
  std::unique_ptr<boost::interprocess::mapped_region> region_;
};

/// Makes the file behind a ring, smaller if `ulimit -f` demands it. On failure it is empty and
/// errno says why.
UniqueFd create_ring_file(std::size_t capacity_words);

class SharedRing : public SharedMemory {
 public:
  explicit SharedRing(const UniqueFd& file) noexcept;

  [[nodiscard]] RingView view() const;

  /// Has the kernel provide the pages of these words, so that the writer need not wait for them.
  void populate(std::size_t first, std::size_t end) const;

  /// Frees the memory of its records on both sides, once nobody will read them.
  void discard() const;
};

class SharedControl : public SharedMemory {
 public:
  explicit SharedControl(const UniqueFd& file) noexcept;

  [[nodiscard]] ControlBlock& block() const {
    return *reinterpret_cast<ControlBlock*>(words().data());
  }
};

class SharedSampling : public SharedMemory {
 public:
  explicit SharedSampling(const UniqueFd& file) noexcept;

  [[nodiscard]] SamplingBlock& block() const {
    return *reinterpret_cast<SamplingBlock*>(words().data());
  }
};

}  // namespace optap::wire
