#include "preload/transport/ring_writer.hpp"

#include <algorithm>

#include "formats/wire/futex.hpp"
#include "preload/base/errno_guard.hpp"

namespace optap::preload {
namespace {

constexpr std::size_t kGapWords = wire::kWordsOf<wire::GapRecord>;
constexpr std::chrono::microseconds kPollInterval{100};

}  // namespace

RingWriter::RingWriter(wire::RingView ring, wire::TickSource tick_source, StallBudget budget)
    : cursor_(ring.words.data()),
      limit_(cursor_),
      words_(cursor_),
      header_(ring.header),
      tick_source_(tick_source),
      capacity_(ring.words.size()),
      budget_(budget),
      budget_left_(budget.burst),
      budget_updated_(wire::monotonic_now()) {}

bool RingWriter::write_metadata(const wire::MetadataRecord& record) {
  std::uint32_t words = wire::kWordsOf<wire::MetadataHeader>;
  wire::for_each_member(record, [&]<class Member>(const Member& member) {
    ++words;
    if constexpr (!std::is_integral_v<Member>) words += wire::words_for_bytes(member.size());
  });
  return Outcome::written == write([&](Word* first, const Word* limit) -> Word* {
           if (limit - first < words) return nullptr;
           wire::store_record(
               first,
               wire::MetadataHeader{
                   {.kind = wire::RecordKind::metadata, .words = words}, now(), record.index()});
           Word* out = first + wire::kWordsOf<wire::MetadataHeader>;
           wire::for_each_member(record, [&]<class Member>(const Member& member) {
             if constexpr (std::is_integral_v<Member>) {
               *out++ = member;
             } else {
               out = wire::store_string(out, member);
             }
           });
           return out;
         });
}

void RingWriter::write_bare_end(wire::Ticks ticks, wire::OpKey op, wire::Coverage coverage) {
  constexpr std::size_t kWords = wire::kWordsOf<wire::EndRecord>;
  if (claim(kWords, 0)) {
    wire::store_record(
        cursor_,
        wire::EndRecord{
            {.kind = wire::RecordKind::end, .coverage = coverage, .words = kWords}, ticks, op});
    commit(cursor_ + kWords);
  } else {
    drop(wire::Dropped::end);
  }
  limit_ = cursor_;
}

void RingWriter::drop(wire::Dropped what) {
  open_gap();
  std::atomic<std::uint64_t>& count = header_->dropped[static_cast<std::size_t>(what)];
  count.store(count.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
}

void RingWriter::close() {
  if (in_gap_ && claim(kGapWords, 0)) write_gap();
  header_->closed.store(1, std::memory_order_release);
}

bool RingWriter::make_room(std::size_t words) {
  const std::size_t keep_back = capacity_ / 64;
  if (!claim(words + kGapWords, keep_back) && !wait_for(words + kGapWords, keep_back)) return false;
  if (in_gap_) write_gap();
  return true;
}

// Moves `limit_` as far as the reader allows, if that leaves `words` in one piece.
bool RingWriter::claim(std::size_t words, std::size_t keep_back) {
  std::size_t free = capacity_ - (position() - header_->consumed.load(std::memory_order_acquire));
  auto to_end = static_cast<std::size_t>(words_ + capacity_ - cursor_);
  const bool wraps = to_end < words;
  if (free > capacity_ || free < (wraps ? to_end : 0) + words + keep_back) return false;
  if (wraps) {
    if (to_end > 0) {
      wire::store_record(cursor_, wire::RecordHeader{.kind = wire::RecordKind::padding,
                                                     .words = static_cast<std::uint32_t>(to_end)});
    }
    lap_start_ += capacity_;
    commit(words_);
    free -= to_end;
    to_end = capacity_;
  }
  limit_ = cursor_ + std::min(to_end, free - keep_back);
  return true;
}

bool RingWriter::wait_for(std::size_t words, std::size_t keep_back) {
  open_gap();
  if (header_->consumed.load(std::memory_order_relaxed) == stuck_at_) return false;

  const ErrnoGuard keep_errno;
  const std::chrono::nanoseconds start = wire::monotonic_now();
  budget_left_ =
      std::min(budget_.burst, budget_left_ + (start - budget_updated_) / budget_.refill_divisor);
  budget_updated_ = start;
  bool claimed = false;
  while (!claimed && budget_updated_ - start + kPollInterval < budget_left_) {
    wire::sleep_for(kPollInterval);
    budget_updated_ = wire::monotonic_now();
    claimed = claim(words, keep_back);
  }
  budget_left_ -= budget_updated_ - start;
  gap_stalled_ += budget_updated_ - start;
  if (!claimed) stuck_at_ = header_->consumed.load(std::memory_order_relaxed);
  return claimed;
}

void RingWriter::open_gap() {
  limit_ = cursor_;
  if (in_gap_) return;
  in_gap_ = true;
  gap_start_ = now();
  gap_stalled_ = {};
}

void RingWriter::write_gap() {
  wire::store_record(cursor_,
                     wire::GapRecord{.header = {.kind = wire::RecordKind::gap, .words = kGapWords},
                                     .ticks = now(),
                                     .since = gap_start_,
                                     .stalled_ns = static_cast<std::uint64_t>(gap_stalled_.count()),
                                     .dropped = header_->drops(),
                                     .depth = dropped_depth_});
  commit(cursor_ + kGapWords);
  in_gap_ = false;
}

}  // namespace optap::preload
