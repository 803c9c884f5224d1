#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <map>

#include "formats/trace/ids.hpp"

namespace optap::tools {

struct Percentiles {
  trace::Time p50{};
  trace::Time p90{};
  trace::Time p99{};
  trace::Time max{};
};

/// Gives the percentiles of any number of durations in bounded memory. Each is a duration that has
/// occurred, and at most 0.4% above the exact one.
class DurationHistogram {
 public:
  void add(trace::Time time) {
    constexpr int kKeptBits = 9;
    const auto count = static_cast<std::uint64_t>(std::max<trace::Time::rep>(time.count(), 0));
    const int dropped = std::max(static_cast<int>(std::bit_width(count)) - kKeptBits, 0);
    Bucket& bucket = buckets_[count >> dropped << dropped];
    ++bucket.count;
    bucket.longest = std::max(bucket.longest, time);
    ++count_;
    total_ += time;
  }

  [[nodiscard]] std::uint64_t count() const { return count_; }
  [[nodiscard]] trace::Time total() const { return total_; }

  /// Returns the least duration that is no less than `percent` of them.
  [[nodiscard]] trace::Time percentile(std::uint64_t percent) const {
    std::uint64_t below = 0;
    for (const auto& [least, bucket] : buckets_) {
      below += bucket.count;
      if (100 * below >= percent * count_) return bucket.longest;
    }
    return {};
  }
  [[nodiscard]] Percentiles percentiles() const {
    return {percentile(50), percentile(90), percentile(99), percentile(100)};
  }

 private:
  struct Bucket {
    std::uint64_t count = 0;
    trace::Time longest{};
  };

  std::map<std::uint64_t, Bucket> buckets_;
  std::uint64_t count_ = 0;
  trace::Time total_{};
};

}  // namespace optap::tools
