#include "collector/ingest/ring_merger.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <new>
#include <utility>

#include "collector/host/torch_release.hpp"
#include "collector/ingest/value_parser.hpp"
#include "formats/base/units.hpp"

namespace optap::collector {
namespace {

using wire::RecordKind;
using wire::Ticks;

/// This is how far the clocks of two cores may seem to differ.
constexpr std::uint64_t kClockSlack = 1 << 24;
/// Beyond so many, a new thread takes the place of one that has ended.
constexpr std::size_t kMostEndedThreads = 256;

[[noreturn, gnu::noinline]] void give_up(const char* reason) {
  throw CorruptRing(reason);
}

/// It reads in place, since a copy that is read in other pieces than it was written in stalls.
template <class Record>
[[gnu::always_inline]] inline const Record& load(std::span<const Word> words) {
  if (words.size() < wire::kWordsOf<Record>) give_up("a record is too short");
  return *std::launder(reinterpret_cast<const Record*>(words.data()));
}

/// Returns what follows the fixed part of a record.
template <class Record>
std::span<const Word> after(std::span<const Word> words) {
  return words.subspan(std::min(words.size(), wire::kWordsOf<Record>));
}

/// A job fills its slots in order, and then starts again.
template <class Item>
Item& slot_to_fill(std::vector<Item>& slots, std::uint64_t slot, std::size_t most) {
  if (slot > slots.size() || slot >= most) throw CorruptRing("a definition is out of order");
  return slot == slots.size() ? slots.emplace_back() : slots[slot];
}

template <class Item>
[[gnu::always_inline]] inline const Item& filled_slot(const std::vector<Item>& slots,
                                                      std::uint64_t slot) {
  if (slot >= slots.size()) give_up("a record uses a definition that is not there");
  return slots[slot];
}

/// Keeps a thread's ticks rising, so that they also serve as positions in its stream.
Ticks advance(Ticks& latest, Ticks ticks) {
  return latest = std::max(ticks, Ticks{latest.count + 1});
}

}  // namespace

RingMerger::RingMerger(wire::TickSource tick_source, capture::RecordSink& sink, Symbolizer& symbols,
                       UntracedHandler on_untraced, ContentHandler on_content)
    : tick_source_(tick_source),
      sink_(sink),
      symbols_(symbols),
      on_untraced_(std::move(on_untraced)),
      on_content_(std::move(on_content)) {}

void RingMerger::add_ring(const wire::Hello& hello, wire::SharedRing memory) {
  const capture::ThreadInfo info{.tid = hello.tid, .name = std::string(hello.thread_name.view())};
  auto index = static_cast<capture::ThreadIndex>(threads_.size());
  if (free_indices_.size() > kMostEndedThreads) {
    index = free_indices_.front();
    free_indices_.pop_front();
    sink_.on_record(capture::ThreadStart{info, index});
  } else {
    threads_.emplace_back();
    sink_.on_record(capture::ThreadStart{info});
  }
  threads_[index] = {.tid = hello.tid, .ring = hello.ring, .latest = hello.process_start};
  thread_of_ring_[hello.ring] = index;
  rings_.emplace_back(std::make_unique<Ring>(index, std::move(memory)))->first_name = info.name;
}

template <class Work>
void RingMerger::guarded(Ring& ring, const Work& work) {
  try {
    work();
  } catch (const CorruptRing& corruption) {
    flush_ops(ring);
    ring.corrupt = true;
    ring.next.reset();
    on_untraced_(
        fmt::format("the job overwrote the ring of thread {} ({}); its later ops are missing",
                    threads_[ring.thread].tid, corruption.what()));
  }
}

// A thread that writes little keeps its small share of memory.
void RingMerger::Ring::populate_ahead() {
  constexpr std::size_t kFewestWords = (32 << 10) / sizeof(Word);
  constexpr std::size_t kMostWordsAhead = (1 << 20) / sizeof(Word);
  const std::size_t written = reader.written();
  const std::size_t end =
      std::min(written + std::min(8 * written, kMostWordsAhead), memory.view().words.size());
  if (written >= kFewestWords && end > std::max(populated, written))
    memory.populate(std::max(std::exchange(populated, end), written), end);
}

double RingMerger::drain(Ticks horizon) {
  double fullest = 0;
  for (const auto& ring : rings_) {
    guarded(*ring, [&] {
      fullest = std::max(fullest, ring->reader.poll());
      ring->populate_ahead();
      take_until(*ring, {}, horizon);
    });
  }
  merge(horizon);
  std::erase_if(rings_, [&](const std::unique_ptr<Ring>& ring) {
    const bool spent = ring->corrupt || ring->reader.is_spent();
    if (spent) retire(*ring, horizon);
    return spent;
  });
  return fullest;
}

void RingMerger::take_open_gaps(Ticks until) {
  for (const auto& ring : rings_) take_open_gap(*ring, until);
}

void RingMerger::finish(Ticks last_seen) {
  drain({wire::read_ticks(tick_source_).count + kClockSlack});
  for (const auto& ring : rings_) retire(*ring, last_seen);
  rings_.clear();
}

void RingMerger::discard_rings() {
  for (const auto& ring : std::exchange(rings_, {})) ring->memory.discard();
}

void RingMerger::merge(Ticks horizon) {
  for (;;) {
    Ring* first = nullptr;
    Ticks second = horizon;
    for (const auto& ring : rings_) {
      if (!ring->next) continue;
      if (first == nullptr || ring->next < first->next) {
        if (first != nullptr) second = first->next.value_or(horizon);
        first = ring.get();
      } else {
        second = std::min(second, *ring->next);
      }
    }
    if (first == nullptr) return;
    guarded(*first, [&] { take_until(*first, second, horizon); });
  }
}

// Takes records up to `limit`, and remembers when the next one is due.
void RingMerger::take_until(Ring& ring, Ticks limit, Ticks horizon) {
  ring.next.reset();
  Thread& thread = threads_[ring.thread];
  for (auto words = ring.reader.peek(); !words.empty(); words = ring.reader.peek()) {
    const RecordKind kind = load<wire::RecordHeader>(words).kind;
    if (kind == RecordKind::schema) [[unlikely]] {
      ring.schemas.push_back(interner_.schema(words));
      ring.reader.pop(words);
      continue;
    }
    const Ticks ticks = load<wire::EndRecord>(words).ticks;  // Every record has its ticks here.
    if (ticks >= horizon) {
      if (ticks.count <= wire::read_ticks(tick_source_).count + kClockSlack) break;
      throw CorruptRing("a record is from the future");
    }
    if (ticks > limit) {
      ring.next = ticks;
      break;
    }
    if (kind == RecordKind::begin) {
      take_begin(ring, thread, words);
    } else if (kind == RecordKind::end) {
      take_end(ring, thread, words);
    } else {
      flush_ops(ring);
      take_other(ring, kind, words);
    }
    ring.reader.pop(words);
    if (ops_.is_full()) flush_ops(ring);
  }
  flush_ops(ring);
}

void RingMerger::take_begin(Ring& ring, Thread& thread, std::span<const Word> words) {
  const auto& record = load<wire::BeginRecord>(words);
  const trace::Stack& stack = filled_slot(ring.frames, record.stack);
  const Interner::Entry& call =
      interner_.call(words, record.forward_thread, filled_slot(ring.schemas, record.schema));
  extract(call, words.subspan(wire::kWordsOf<wire::BeginRecord>));
  thread.open.push_back(ring.begun++);
  ++op_paths_.ops;
  op_paths_.direct += record.is_direct & 1U;
  ops_.add(call.form, advance(thread.latest, record.ticks), ops_.numbers(), &stack,
           record.sequence);
}

void RingMerger::take_end(const Ring& ring, Thread& thread, std::span<const Word> words) {
  const wire::OpKey op = load<wire::EndRecord>(words).op;
  if (op.ring != thread.ring || thread.open.empty() || thread.open.back() != op.ordinal)
      [[unlikely]] {
    return take_other_end(ring, words);
  }
  add_end(thread, words);
  thread.open.pop_back();
}

void RingMerger::take_other_end(const Ring& ring, std::span<const Word> words) {
  const wire::OpKey op = load<wire::EndRecord>(words).op;
  Thread& thread = threads_[ring.thread];
  capture::ThreadIndex owner = ring.thread;
  if (op.ring != thread.ring) {
    // A forked child ends the ops that were open in its parent. They are not its own.
    const auto found = thread_of_ring_.find(op.ring);
    if (found == thread_of_ring_.end()) return;
    owner = found->second;
  }
  std::vector<std::uint32_t>& open = threads_[owner].open;
  const auto found = std::find(open.rbegin(), open.rend(), op.ordinal);
  if (found == open.rend()) return;
  flush_ops(ring);
  add_end(thread, words);
  const auto above = static_cast<std::uint32_t>(found - open.rbegin());
  open.erase(found.base() - 1);
  flush_ops(ring, {{owner, above}});
  if (owner != ring.thread) free_if_done(owner);
}

void RingMerger::add_end(Thread& thread, std::span<const Word> words) {
  const Interner::Entry& result = interner_.result(words, wire::kWordsOf<wire::EndRecord>);
  extract(result, words.subspan(wire::kWordsOf<wire::EndRecord>));
  ops_.add(result.form, advance(thread.latest, load<wire::EndRecord>(words).ticks), ops_.numbers());
}

// Each tensor has a number, so room for the numbers is room for the tensors.
void RingMerger::extract(const Interner::Entry& entry, std::span<const Word> values) {
  const std::size_t needed = std::size_t{ops_.numbers()} + entry.form.number_count;
  if (numbers_.size() < needed) [[unlikely]] {
    numbers_.resize(needed);
    tensors_.resize(needed);
  }
  entry.matcher.extract(values, numbers_.data() + ops_.numbers(), tensors_.data() + ops_.tensors());
}

void RingMerger::flush_ops(const Ring& ring, std::optional<capture::EndTarget> target) {
  if (!ops_.empty()) sink_.on_ops(ops_.take(ring.thread, numbers_.data(), tensors_.data(), target));
  interner_.forget_if_full();
}

void RingMerger::take_other(Ring& ring, RecordKind kind, std::span<const Word> words) {
  switch (kind) {
    case RecordKind::gap:
      return take_gap(ring, load<wire::GapRecord>(words));
    case RecordKind::torch:
      return take_torch(ring, load<wire::TorchRecord>(words));
    case RecordKind::metadata:
      return sink_.on_record(
          capture::Metadata{ring.thread, parse_metadata(load<wire::MetadataHeader>(words).position,
                                                        after<wire::MetadataHeader>(words))});
    case RecordKind::track_event:
      return take_track_event(ring, words);
    case RecordKind::content:
      if (on_content_) on_content_(parse_string(after<wire::ContentRecord>(words)));
      return;
    case RecordKind::frame:
      return take_frame(ring, words);
    case RecordKind::range_end_stack:
    case RecordKind::python_call: {
      const auto record = load<wire::PositionRecord>(words);
      return sink_.on_record(capture::Position{
          ring.thread, advance(threads_[ring.thread].latest, record.ticks),
          filled_slot(ring.frames, record.stack), kind == RecordKind::python_call});
    }
    case RecordKind::allocation: {
      const auto record = load<wire::AllocationRecord>(words);
      return sink_.on_record(
          capture::Allocation{ring.thread, advance(threads_[ring.thread].latest, record.ticks),
                              filled_slot(ring.frames, record.stack), record.change});
    }
    case RecordKind::launch:
      return sink_.on_record(capture::Launch{
          ring.thread, static_cast<std::uint32_t>(load<wire::LaunchRecord>(words).correlation)});
    case RecordKind::gpu_shape: {
      const auto record = load<wire::GpuShapeRecord>(words);
      if (static_cast<std::size_t>(record.shape.kind) >= wire::kGpuKinds) break;
      slot_to_fill(ring.gpu_shapes, record.slot, wire::kGpuShapeSlots) =
          std::make_shared<trace::GpuShape>(
              trace::GpuShape{record.shape, parse_string(after<wire::GpuShapeRecord>(words))});
      return;
    }
    case RecordKind::gpu_activity: {
      const auto record = load<wire::GpuActivityRecord>(words);
      return sink_.on_record(
          capture::GpuActivity{filled_slot(ring.gpu_shapes, record.slot), record.instance});
    }
    default:
      break;
  }
  throw CorruptRing("a record is of no known kind");
}

void RingMerger::take_frame(Ring& ring, std::span<const Word> words) {
  const auto record = load<wire::FrameRecord>(words);
  const std::string texts = parse_string(after<wire::FrameRecord>(words));
  const std::size_t detail = std::size_t{record.function_bytes} + record.file_bytes;
  trace::Stack outer = filled_slot(ring.frames, record.outer);
  if (record.slot == 0 || detail > texts.size() || trace::depth_of(outer) >= wire::kMaxStackDepth ||
      static_cast<std::uint32_t>(record.numbers.kind) >= wire::kFrameKinds) {
    throw CorruptRing("a frame is impossible");
  }
  trace::FrameContent content{record.numbers, texts.substr(0, record.function_bytes),
                              texts.substr(record.function_bytes, record.file_bytes), "",
                              texts.substr(detail)};
  if (content.kind == wire::FrameKind::native) content.object = std::exchange(content.file, {});
  symbols_.name(content);
  slot_to_fill(ring.frames, record.slot, wire::kFrameSlots) =
      std::make_shared<trace::Frame>(std::move(outer), std::move(content));
}

void RingMerger::take_track_event(const Ring& ring, std::span<const Word> words) {
  const auto& record = load<wire::TrackEventRecord>(words);
  const Interner::Entry& fields = interner_.result(words, wire::kWordsOf<wire::TrackEventRecord>);
  extract(fields, after<wire::TrackEventRecord>(words));
  const capture::RawOperands operands{{numbers_.data(), fields.form.number_count},
                                      {tensors_.data(), fields.form.tensor_count}};
  const Ticks ticks = advance(threads_[ring.thread].latest, record.ticks);
  const capture::TrackEvent event{ring.thread,         ticks,   record.kind, record.value,
                                  *fields.form.result, operands};
  if (record.kind > wire::TrackEventKind::arguments || !event.is_well_formed())
    throw CorruptRing("a track event is impossible");
  sink_.on_record(event);
}

void RingMerger::take_torch(const Ring& ring, const wire::TorchRecord& record) {
  if (!std::exchange(has_torch_, true)) {
    interner_.learn(record.facts);
    const wire::TorchLoaded torch{std::string(record.facts.degraded.view()),
                                  std::string(record.facts.library.view())};
    sink_.on_record(capture::Metadata{ring.thread, torch});
    if (std::string release = torch_release_beside(torch.library); !release.empty())
      sink_.on_record(capture::Metadata{ring.thread, wire::TorchRelease{std::move(release)}});
  }
  sink_.on_record(capture::Metadata{ring.thread, wire::TorchThread{record.torch_thread}});
  const std::string name(record.thread_name.view());
  if (!name.empty() && name != ring.first_name)
    sink_.on_record(capture::Metadata{ring.thread, wire::ThreadRenamed{name}});
}

void RingMerger::take_gap(Ring& ring, const wire::GapRecord& record) {
  const wire::Drops before = std::exchange(ring.recorded, record.dropped);
  if (!std::ranges::equal(before.counts, record.dropped.counts, std::less_equal()) ||
      record.since > record.ticks || record.stalled_ns > UINT64_MAX / 16) {
    throw CorruptRing("a gap is impossible");
  }
  pass_on_gap(ring, record);
}

void RingMerger::take_open_gap(Ring& ring, Ticks until) {
  const wire::Drops dropped = ring.reader.header().drops();
  if (ring.corrupt || dropped == ring.passed_on) return;
  const Ticks latest = threads_[ring.thread].latest;
  ring.passed_on_at = wire::read_ticks(tick_source_);
  pass_on_gap(ring, {.ticks = std::max(until, latest), .since = latest, .dropped = dropped});
}

void RingMerger::pass_on_gap(Ring& ring, const wire::GapRecord& record) {
  capture::Gap gap{.thread = ring.thread,
                   .begin = record.since,
                   .end = record.ticks,
                   .stalled = std::chrono::nanoseconds(record.stalled_ns),
                   .depth = record.depth};
  for (std::size_t kind = 0; kind < gap.dropped.counts.size(); ++kind) {
    std::uint64_t& total = ring.passed_on.counts[kind];
    gap.dropped.counts[kind] = std::max(record.dropped.counts[kind], total) - total;
    total += gap.dropped.counts[kind];
  }
  if (gap.dropped != wire::Drops{} || record.since > ring.passed_on_at) sink_.on_record(gap);
}

void RingMerger::retire(Ring& ring, Ticks now) {
  take_open_gap(ring, now);
  if (const std::uint64_t unreached = ring.reader.header().unreached_threads) {
    on_untraced_(fmt::format("{} beside thread {} could not reach the collector, and went untraced",
                             text::counted(unreached, "thread"), threads_[ring.thread].tid));
  }
  sink_.on_record(capture::ThreadExit{ring.thread});
  threads_[ring.thread].has_exited = true;
  free_if_done(ring.thread);
}

void RingMerger::free_if_done(capture::ThreadIndex index) {
  const Thread& thread = threads_[index];
  if (!thread.has_exited || !thread.open.empty()) return;
  thread_of_ring_.erase(thread.ring);
  free_indices_.push_back(index);
}

}  // namespace optap::collector
