/// The history of a process has a small row for each of its steps, whether or not their ops are
/// stored.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "formats/capture/codec/varint_io.hpp"
#include "formats/capture/process_reader.hpp"
#include "formats/trace/step_form.hpp"
#include "formats/trace/step_parts.hpp"

namespace optap::capture {

/// Describes one step, or once the history has been thinned, several in a row.
struct HistoryRow {
  // These are bits of `flags`.
  /// Its ops were seen. Otherwise samples stand in for `forward` and `backward`.
  static constexpr std::uint8_t kRecorded = 1;
  static constexpr std::uint8_t kSampled = 2;    ///< Without this, its causes are unknown.
  static constexpr std::uint8_t kEvaluates = 4;  ///< It has an evaluation pass.
  static constexpr std::uint8_t kAwake = 8;      ///< Its thread was awake for most of it.
  /// A share of this size is the whole length.
  static constexpr std::uint16_t kWhole = (1U << 14) - 1;

  std::uint64_t first = 0;  ///< This is a step's number.
  trace::Time length{};     ///< This and all other times are sums over its steps.
  std::uint32_t count = 1;
  /// These are of the parts but `other`, and then of `trace::kCountedCauses`.
  std::array<std::uint16_t, 9> shares{};
  std::uint8_t flags : 5 = 0;
  /// This and the next are known only of calls, and of several only if they are of one class.
  trace::StepKind kind : 3 = trace::StepKind::unknown;
  std::uint8_t size = 0;

  [[nodiscard]] trace::StepClass step_class() const { return {kind, size}; }
  [[nodiscard]] bool has(std::uint8_t flag) const { return (flags & flag) != 0; }
  [[nodiscard]] std::uint64_t end() const { return first + count; }
  [[nodiscard]] trace::Time mean() const { return length / count; }
  /// They add up to the length.
  [[nodiscard]] trace::HostParts parts() const;
  /// They lie in any of the parts.
  [[nodiscard]] trace::CauseParts causes() const;

  void set_class(trace::StepClass step_class) {
    kind = step_class.kind;
    size = step_class.size;
  }
  /// The length must be set first.
  void set_times(const trace::HostParts& parts, const trace::CauseParts& causes);

  bool operator==(const HistoryRow&) const = default;
};

/// Adds up rows.
struct HistorySum {
  std::uint64_t first = 0;
  std::uint64_t count = 0;
  trace::Time length{};
  trace::HostParts parts{};
  trace::CauseParts causes{};

  void add(const HistoryRow& row);
  /// These two need a row to have been added. The first is for a sum of neighbours.
  [[nodiscard]] HistoryRow row() const;
  [[nodiscard]] HistoryRow mean() const;
  /// Returns whether the causes of most of its time are known.
  [[nodiscard]] bool is_sampled() const { return sampled_ > length / 2; }

 private:
  trace::Time sampled_{};
  trace::Time awake_{};
  bool is_recorded_ = true;
  trace::StepClass class_;
};

/// The scheduler alone takes a short step's processor away for about this long.
inline constexpr std::chrono::milliseconds kShortestStall{20};

/// Returns whether a step that takes `excess` longer than the `usual` one is an outlier.
inline bool is_outlier(trace::Time excess, trace::Time usual, trace::Time least = kShortestStall) {
  return excess > std::max(usual, least);
}

/// Returns the median length of the steps in `rows`.
trace::Time median_step(std::span<const HistoryRow> rows);

/// Merges neighbours until about `most` rows are left, and returns how many outliers there are.
/// Step 0 and the outliers by `least_excess` keep their rows, however many they are.
std::size_t thin(std::vector<HistoryRow>& rows, std::size_t most,
                 trace::Time least_excess = kShortestStall);

/// Returns the bytes that a file starts with.
std::string history_header(std::int32_t pid);

/// Encodes the rows of one file, each of which depends on the one before.
class HistoryEncoder {
 public:
  void add(const HistoryRow& row);
  [[nodiscard]] std::size_t pending_bytes() const { return out_.size(); }
  /// Returns the rows since the last call, as a frame.
  std::string take_frame();

 private:
  ByteWriter out_;
  std::uint64_t next_ = 0;
  trace::Time rounding_{};  ///< The stored lengths add up to this much less than the true ones.
};

struct HistoryReading {
  std::int32_t pid = 0;
  std::vector<std::string> damage;
};

/// Calls `take` with the rows of one process, in the order of their steps.
HistoryReading read_history(const ProcessFiles& files,
                            const std::function<void(const HistoryRow&)>& take);

}  // namespace optap::capture
