#include <doctest/doctest.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>

#include "collector/ingest/ring_merger.hpp"
#include "preload/transport/ring_writer.hpp"
#include "tests/unit/preload/ring_support.hpp"
#include "tests/unit/support.hpp"

namespace optap::test {
namespace {

using namespace std::chrono_literals;
using preload::RingWriter;
using wire::ValueKind;
using Outcome = RingWriter::Outcome;

constexpr preload::StallBudget kNoWaiting{.burst = 0ns};

/// The job's side of one thread, writing ops by hand.
class Writer {
 public:
  Writer(collector::RingMerger& drain, std::uint32_t number)
      : file_(wire::create_ring_file(wire::kMinRingWords)),
        memory_(file_),
        ring_(memory_.view(), kClock, kNoWaiting),
        next_{number, 0} {
    drain.add_ring({.tid = static_cast<std::int32_t>(number), .ring = number},
                   wire::SharedRing(file_));
  }

  /// An op named "x". Absent if it was dropped.
  std::optional<wire::OpKey> begin(std::vector<Word> inputs = {}) {
    inputs.insert(inputs.begin(), {wire::value_head(ValueKind::string, 1), 'x'});
    const auto record =
        with_values(wire::BeginRecord{{.kind = wire::RecordKind::begin}, ring_.now()}, inputs);
    if (ring_.write(copy_of(record)) == Outcome::written)
      return wire::OpKey{next_.ring, next_.ordinal++};
    ring_.drop(wire::Dropped::op);
    return std::nullopt;
  }

  void end(std::optional<wire::OpKey> op) {
    if (!op) return;
    const auto record =
        with_values(wire::EndRecord{{.kind = wire::RecordKind::end}, ring_.now(), *op}, {});
    if (ring_.write(copy_of(record)) != Outcome::written)
      ring_.write_bare_end(ring_.now(), *op, wire::Coverage::lost);
  }

  [[nodiscard]] wire::RingView view() const { return memory_.view(); }

 private:
  wire::UniqueFd file_;
  wire::SharedRing memory_;
  RingWriter ring_;
  wire::OpKey next_;
};

struct Drained {
  void drain() { process.drain({wire::read_ticks(kClock).count + 1}); }

  [[nodiscard]] std::uint64_t dropped() const {
    std::uint64_t total = 0;
    for (const capture::Gap& gap : seen.gaps) total += gap.dropped[wire::Dropped::op];
    return total;
  }

  Recorder seen;
  std::vector<std::string> untraced_entries;
  collector::Symbolizer symbols;
  collector::RingMerger process{kClock, seen, symbols, [this](std::string text) {
                                  untraced_entries.push_back(std::move(text));
                                }};
};

std::vector<Word> tensor_and_int(Word address, Word size, std::int64_t number) {
  return {std::bit_cast<Word>(wire::TensorHead{.rank = 1}),
          address,
          address + 8,
          address + 16,
          3,
          size,
          1,
          wire::value_head(ValueKind::small_int, static_cast<Word>(number))};
}

}  // namespace

TEST_CASE("a record above a quarter of the ring is refused as too large") {
  const wire::SharedRing memory(wire::create_ring_file(wire::kMinRingWords));
  RingWriter writer(memory.view(), kClock, kNoWaiting);
  CHECK(writer.write(copy_of(std::vector<Word>((wire::kMinRingWords / 4) + 1))) ==
        Outcome::too_large);
  CHECK(memory.view().header->written == 0);
}

TEST_CASE("a file that could shrink is not mapped") {
  const wire::UniqueFd file(memfd_create("unsealed", MFD_ALLOW_SEALING | MFD_CLOEXEC));
  REQUIRE(ftruncate(file.get(), wire::kRingHeaderBytes + (wire::kMinRingWords * sizeof(Word))) ==
          0);
  CHECK_FALSE(wire::SharedRing(file));
}

TEST_CASE("a full ring counts what it drops, and keeps the ends of the ops it holds") {
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    Drained out;
    Writer thread(out.process, 1);
    std::vector<std::optional<wire::OpKey>> open;
    constexpr std::uint64_t kOps = 10'000;
    for (std::uint64_t begun = 0; begun < kOps || !open.empty();) {
      if (begun < kOps && open.size() < 12 && (open.empty() || random.one_in(2))) {
        open.push_back(thread.begin());
        ++begun;
      } else {
        thread.end(open.back());
        open.pop_back();
      }
      if (random.one_in(4000)) out.drain();
    }
    out.process.finish({});  // As after a kill: the writer has no last word.
    CHECK(out.dropped() > 0);
    CHECK(out.seen.begins() + out.dropped() == kOps);
    CHECK(out.seen.still_open() == 0);
    CHECK(out.untraced_entries.empty());
  }
}

TEST_CASE("a writer waits once for a reader that has stopped, and records the wait") {
  const wire::SharedRing memory(wire::create_ring_file(wire::kMinRingWords));
  RingWriter writer(memory.view(), kClock, {.burst = 5ms, .refill_divisor = 1});
  const auto record = with_values(wire::SchemaRecord{{.kind = wire::RecordKind::schema}}, {0});
  // A wait for each of these would take hours.
  for (int count = 0; count < 2'000'000; ++count) {
    if (writer.write(copy_of(record)) == Outcome::full) writer.drop(wire::Dropped::op);
  }
  writer.set_dropped_depth(2);
  writer.close();

  collector::RingReader reader(memory.view());
  reader.poll();
  std::uint64_t kept = 0;
  for (; reader.peek().size() == record.size(); reader.pop(record)) ++kept;
  const auto gap = wire::load_record<wire::GapRecord>(reader.peek().data());
  CHECK(kept + gap.dropped[wire::Dropped::op] == 2'000'000);
  CHECK(gap.stalled_ns > 0);
  CHECK(gap.depth == 2);
}

TEST_CASE("an op that ends on another thread meets its begin, whichever ring is drained first") {
  Drained out;
  Writer ender(out.process, 1);
  Writer starter(out.process, 2);
  const auto first = starter.begin();
  const auto second = starter.begin();
  ender.end(first);
  starter.end(second);
  ender.end(wire::OpKey{99, 0});  // One that a forked child's parent began.
  out.drain();

  REQUIRE(out.seen.records.size() == 4);
  const Kept& end = out.seen.records[2];
  CHECK(end.thread.tid == 2);
  CHECK(end.ended_by.tid == 1);
  CHECK(end.above == 1);
  CHECK(out.seen.still_open() == 0);
}

TEST_CASE("every op keeps its own shape, numbers and addresses, however well it was predicted") {
  Random random(7);
  Drained out;
  Writer thread(out.process, 1);
  // So many shapes that the collector's tables start afresh on the way.
  for (Word count = 0; count < 120'000; ++count) {
    const Word size = count % 3 == 0 && !random.one_in(20) ? count % 7 : count;
    const auto number = static_cast<std::int64_t>(random.below(9)) - 4;
    thread.end(thread.begin(tensor_and_int(count * 64, size, number)));
    out.drain();
    const Kept& begin = out.seen.records.front();
    const bool right = std::get<trace::Tensor>(begin.values.at(0).is).sizes ==
                           trace::Extents{static_cast<std::int64_t>(size)} &&
                       begin.numbers == std::vector{Word{3}, static_cast<Word>(number)} &&
                       begin.tensors == std::vector{capture::TensorAddress{
                                            count * 64, (count * 64) + 8, (count * 64) + 16}};
    if (!right) FAIL("op " << count << " came out wrong");
    out.seen.records.clear();
  }
  CHECK(out.untraced_entries.empty());
}

TEST_CASE("a ring that the job scribbles on costs only that thread's ops") {
  std::size_t noticed = 0;
  for (std::uint64_t seed = 0; seed < 400; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    Drained out;
    Writer victim(out.process, 1);
    Writer bystander(out.process, 2);
    for (int count = 0; count < 20; ++count) {
      victim.end(victim.begin(tensor_and_int(64, 5, count)));
      bystander.end(bystander.begin());
    }
    const wire::RingView ring = victim.view();
    for (int count = 0; count < 4; ++count) {
      ring.words[random.below(ring.header->written)] ^=
          random.one_in(2) ? Word{1} << random.below(64) : random.any_width();
    }
    if (random.one_in(10)) ring.header->written = random.any_width();
    out.process.finish({});

    CHECK(std::ranges::count_if(out.seen.records, [](const Kept& kept) {
            return kept.is_begin && kept.thread.tid == 2;
          }) == 20);
    noticed += out.untraced_entries.size();
  }
  CHECK(noticed > 200);
}

}  // namespace optap::test
