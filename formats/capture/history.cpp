#include "formats/capture/history.hpp"

#include <cmath>
#include <utility>

#include "formats/capture/framing.hpp"

namespace optap::capture {
namespace {

using trace::Time;

constexpr std::size_t kStoredParts = trace::kHostParts.size() - 1;
constexpr std::size_t kShares = kStoredParts + trace::kCountedCauses.size();
static_assert(kShares == HistoryRow{}.shares.size());

// A row starts with a bit for each share that is not 0, then its flags, and then these bits.
constexpr std::uint64_t kFlagBits = 4;
constexpr std::uint64_t kHasExtent = 1U << (kShares + kFlagBits);
constexpr std::uint64_t kHasClass = 2 * kHasExtent;

constexpr double kShareUnit = 1.0 / HistoryRow::kWhole;

/// With these bounds, no sum over a history overflows.
constexpr std::uint64_t kMostHistorySteps = std::uint64_t{1} << 48;
constexpr Time kLongestHistory = Time::max() / 16;

Time part_of(Time length, std::uint16_t share) {
  return Time(
      static_cast<std::int64_t>(static_cast<double>(length.count()) * (share * kShareUnit)));
}

std::uint16_t share_of(Time length, Time part) {
  if (part <= Time{} || length <= Time{}) return 0;
  const double share = std::chrono::duration<double>(std::min(part, length)) / length;
  return static_cast<std::uint16_t>(std::lround(share * HistoryRow::kWhole));
}

/// Returns by how much each row is a single step that is longer than twice those around it, or 0.
std::vector<Time> excesses_of(std::span<const HistoryRow> rows) {
  constexpr std::size_t kNeighbours = 64;
  std::vector<Time> excesses(rows.size());
  for (std::size_t first = 0; first < rows.size(); first += kNeighbours) {
    const std::size_t end = std::min(first + kNeighbours, rows.size());
    const Time usual = median_step(rows.first(end).last(std::min(end, 2 * kNeighbours)));
    for (std::size_t index = first; index < end; ++index) {
      const HistoryRow& row = rows[index];
      if (row.count == 1 && is_outlier(row.length - usual, usual, {}))
        excesses[index] = row.length - usual;
    }
  }
  return excesses;
}

HistoryRow read_row(ByteReader& in, std::uint64_t next) {
  const std::uint64_t head = in.below(2 * kHasClass);
  HistoryRow row{.first = next, .flags = static_cast<std::uint8_t>((head % kHasExtent) >> kShares)};
  if ((head & kHasExtent) != 0) {
    row.first += in.below(kMostHistorySteps);
    row.count = in.narrow<std::uint32_t>();
  }
  if ((head & kHasClass) != 0) {
    row.kind = static_cast<trace::StepKind>(in.below(trace::kStepKinds.size()));
    row.size = in.narrow<std::uint8_t>();
  }
  if (row.count == 0 || row.first >= kMostHistorySteps)
    throw CorruptionError("a step's number is out of range");
  row.length = std::chrono::microseconds(in.below(kLongestHistory / std::chrono::microseconds(1)));
  for (std::size_t index = 0; index < kShares; ++index) {
    if ((head >> index & 1U) != 0)
      row.shares[index] = static_cast<std::uint16_t>(in.below(HistoryRow::kWhole + 1U));
  }
  return row;
}

}  // namespace

trace::HostParts HistoryRow::parts() const {
  trace::HostParts times{};
  Time left = length;
  for (std::size_t part = 0; part < kStoredParts; ++part)
    left -= times[part] = std::min(left, part_of(length, shares[part]));
  times.of(trace::HostPart::other) = left;
  return times;
}

trace::CauseParts HistoryRow::causes() const {
  trace::CauseParts times{};
  for (std::size_t index = kStoredParts; const trace::CausePart cause : trace::kCountedCauses)
    times.of(cause) = part_of(length, shares[index++]);
  return times;
}

void HistoryRow::set_times(const trace::HostParts& parts, const trace::CauseParts& causes) {
  for (std::size_t part = 0; part < kStoredParts; ++part)
    shares[part] = share_of(length, parts[part]);
  for (std::size_t index = kStoredParts; const trace::CausePart cause : trace::kCountedCauses)
    shares[index++] = share_of(length, causes.of(cause));
}

void HistorySum::add(const HistoryRow& row) {
  if (count == 0) first = row.first;
  class_ = count == 0 || class_ == row.step_class() ? row.step_class() : trace::StepClass{};
  count += row.count;
  length += row.length;
  parts += row.parts();
  causes += row.causes();
  if (row.has(HistoryRow::kSampled)) sampled_ += row.length;
  if (row.has(HistoryRow::kAwake)) awake_ += row.length;
  is_recorded_ &= row.has(HistoryRow::kRecorded);
}

HistoryRow HistorySum::row() const {
  HistoryRow row{.first = first, .length = length, .count = static_cast<std::uint32_t>(count)};
  row.set_times(parts, causes);
  row.set_class(class_);
  row.flags = (is_recorded_ ? HistoryRow::kRecorded : 0) |
              (is_sampled() ? HistoryRow::kSampled : 0) |
              (awake_ > length / 2 ? HistoryRow::kAwake : 0);
  return row;
}

HistoryRow HistorySum::mean() const {
  HistoryRow one = row();
  one.length /= static_cast<std::int64_t>(count);
  one.count = 1;
  return one;
}

Time median_step(std::span<const HistoryRow> rows) {
  std::uint64_t steps = 0;
  Time low = Time::max();
  Time high{};
  for (const HistoryRow& row : rows) {
    steps += row.count;
    low = std::min(low, row.mean());
    high = std::max(high, row.mean());
  }
  // A search needs no copy of a million rows. Each turn narrows the bounds to lengths that occur.
  while (low < high) {
    const Time middle = low + ((high - low) / 2);
    std::uint64_t up_to_middle = 0;
    Time below = low;
    Time above = high;
    for (const HistoryRow& row : rows) {
      const Time mean = row.count == 1 ? row.length : row.mean();
      up_to_middle += mean <= middle ? row.count : 0;
      below = mean <= middle ? std::max(below, mean) : below;
      above = mean > middle ? std::min(above, mean) : above;
    }
    if (2 * up_to_middle >= steps) {
      high = below;
    } else {
      low = above;
    }
  }
  return high;
}

std::size_t thin(std::vector<HistoryRow>& rows, std::size_t most, Time least_excess) {
  const std::vector<Time> excesses = excesses_of(rows);
  const auto outliers = static_cast<std::size_t>(
      std::ranges::count_if(excesses, [&](Time excess) { return excess > least_excess; }));
  // The worst of the smaller spikes stay too, as far as there is room.
  std::size_t kept = outliers;
  if (outliers < most / 8 && most / 8 < rows.size()) {
    std::vector<Time> sorted = excesses;
    kept = most / 8;
    std::ranges::nth_element(sorted, sorted.begin() + static_cast<std::ptrdiff_t>(kept),
                             std::greater());
    least_excess = sorted[kept];
  }

  // Each row that is kept also cuts a group in two.
  const std::uint64_t groups =
      std::max({most - std::min(most, 2 * kept), most / 4, std::size_t{1}});
  const std::uint64_t steps = rows.empty() ? 0 : rows.back().end() - rows.front().first;
  const std::uint64_t stride = std::min<std::uint64_t>((steps + groups - 1) / groups, INT32_MAX);
  const auto stays = [&](std::size_t index) {
    return rows[index].first == 0 || excesses[index] > least_excess || rows[index].count >= stride;
  };
  std::size_t size = 0;
  for (std::size_t index = 0; index < rows.size();) {
    const HistoryRow first = rows[index];
    HistorySum group;
    group.add(first);
    const bool may_grow = !stays(index);
    for (++index; may_grow && index < rows.size() && group.count < stride && !stays(index) &&
                  rows[index].first == group.first + group.count &&
                  rows[index].has(HistoryRow::kRecorded) == first.has(HistoryRow::kRecorded);
         ++index)
      group.add(rows[index]);
    rows[size++] = group.count == first.count ? first : group.row();
  }
  rows.resize(size);
  return outliers;
}

std::string history_header(std::int32_t pid) {
  ByteWriter header;
  header.varint(static_cast<std::uint64_t>(pid));
  return file_header(FileKind::history) + framed(header.view());
}

void HistoryEncoder::add(const HistoryRow& row) {
  const bool has_extent = row.first != next_ || row.count != 1;
  const bool has_class = row.kind != trace::StepKind::unknown;
  std::uint64_t head = (std::uint64_t{row.flags} << kShares) | (has_extent ? kHasExtent : 0) |
                       (has_class ? kHasClass : 0);
  for (std::size_t index = 0; index < kShares; ++index)
    head |= row.shares[index] != 0 ? 1U << index : 0U;
  out_.varint(head);
  if (has_extent) {
    out_.varint(row.first - next_);
    out_.varint(row.count);
  }
  if (has_class) {
    out_.varint(static_cast<std::uint64_t>(row.kind));
    out_.varint(row.size);
  }
  next_ = row.end();
  const auto stored = std::chrono::floor<std::chrono::microseconds>(row.length + rounding_);
  rounding_ += row.length - stored;
  out_.varint(static_cast<std::uint64_t>(stored.count()));
  for (const std::uint16_t share : row.shares) {
    if (share != 0) out_.varint(share);
  }
}

std::string HistoryEncoder::take_frame() {
  std::string frame = framed(out_.view());
  out_.clear();
  return frame;
}

HistoryReading read_history(const ProcessFiles& files,
                            const std::function<void(const HistoryRow&)>& take) {
  HistoryReading reading;
  std::uint64_t taken = 0;
  Time total{};
  for (const auto& [number, file] : files) {
    std::optional<std::uint64_t> next;
    const auto read_frame = [&](std::string_view frame, std::uint32_t /*version*/) {
      ByteReader in(frame);
      if (!next) {
        reading.pid = in.narrow<std::int32_t>();
        next = 0;
        return;
      }
      while (!in.empty()) {
        const HistoryRow row = read_row(in, *next);
        next = row.end();
        // A collector that was killed as it merged two files has left these rows in both.
        if (row.first < taken) continue;
        taken = row.end();
        total += row.length;
        if (total > kLongestHistory) throw CorruptionError("its steps add up to too many years");
        take(row);
      }
    };
    if (auto damage = read_frames(file, FileKind::history, read_frame))
      reading.damage.push_back(std::move(*damage));
  }
  return reading;
}

}  // namespace optap::capture
