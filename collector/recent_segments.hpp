#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <list>
#include <variant>

#include "formats/capture/process_writer.hpp"

namespace optap::collector {

/// How much a flight recorder keeps: a time, or bytes.
using KeepLast = std::variant<std::chrono::nanoseconds, std::uint64_t>;

/// The segments that a flight recorder holds.
class RecentSegments {
 public:
  struct Segment {
    std::filesystem::path path;
    std::uint64_t bytes = 0;
    std::chrono::nanoseconds last_op{};
    bool is_ended = false;
  };

  explicit RecentSegments(KeepLast keep) : keep_(keep) {}

  /// How large and how old a segment may get, so that several make up what is kept.
  [[nodiscard]] std::uint64_t segment_bytes() const;
  [[nodiscard]] std::chrono::nanoseconds segment_age() const;

  void add(const std::filesystem::path& path, const capture::ProcessWriter::Piece& piece);

  /// Removes those that are no longer wanted, and further old ones until `at_least` bytes are
  /// freed. Returns how many are.
  std::uint64_t evict(std::uint64_t at_least);

  /// Oldest first.
  [[nodiscard]] const std::list<Segment>& all() const { return segments_; }
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }

 private:
  KeepLast keep_;
  std::list<Segment> segments_;  ///< By their last op.
  std::uint64_t bytes_ = 0;
  /// Age counts back from here, not from now, so a job that hangs keeps what led up to that.
  std::chrono::nanoseconds newest_op_{};
};

}  // namespace optap::collector
