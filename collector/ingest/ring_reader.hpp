#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <vector>

#include "formats/wire/records.hpp"
#include "formats/wire/ring.hpp"

namespace optap::collector {

using wire::Word;

/// A ring holds what no writer of ours wrote, because the job has overwritten it.
class CorruptRing : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Reads one ring for the collector. It works on a copy, which the job cannot change under it.
class RingReader {
 public:
  /// So many words after a record may be read too, and hold anything.
  static constexpr std::size_t kSpareWords = 4;

  explicit RingReader(wire::RingView ring) : ring_(ring) {}

  /// Reads how far the writer has come, and returns how full the ring is, from 0 to 1.
  double poll();

  /// Returns the next record from before the last `poll`, or nothing. It lasts until the next call.
  std::span<const Word> peek() {
    if (next_ < held_) [[likely]] {
      const auto header = wire::load_record<wire::RecordHeader>(&copy_[next_]);
      if (std::size_t{header.words} - 1 < held_ - next_ && header.kind != wire::RecordKind::padding)
          [[likely]] {
        return {&copy_[next_], header.words};
      }
    }
    return peek_further();
  }

  /// The next piece lies in the cache of the job's core, so each record asks for a bit of it.
  void pop(std::span<const Word> record) {
    constexpr std::size_t kLineWords = 8;
    for (std::size_t line = 0; line < 3; ++line)
      __builtin_prefetch(upcoming_ + next_ + (line * kLineWords));
    next_ += record.size();
  }

  /// Returns whether the writer has closed the ring, and every record has been taken.
  [[nodiscard]] bool is_spent() const { return closed_ && consumed_ == written_ && next_ == held_; }
  [[nodiscard]] std::uint64_t written() const { return written_; }
  [[nodiscard]] const wire::RingHeader& header() const { return *ring_.header; }

 private:
  std::span<const Word> peek_further();
  void copy_more();

  wire::RingView ring_;
  std::uint64_t written_ = 0;
  std::uint64_t consumed_ = 0;
  std::vector<Word> copy_;  ///< It is filled up to `held_`.
  const Word* upcoming_ = nullptr;
  std::size_t held_ = 0;
  std::size_t next_ = 0;
  bool closed_ = false;
};

}  // namespace optap::collector
