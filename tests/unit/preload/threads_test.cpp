// All that runs under TSan.
#include <doctest/doctest.h>

#include <atomic>
#include <thread>

#include "collector/ingest/ring_reader.hpp"
#include "formats/wire/shared_ring.hpp"
#include "preload/transport/ring_writer.hpp"
#include "tests/unit/preload/ring_support.hpp"
#include "tests/unit/support.hpp"

namespace optap::test {
namespace {

constexpr preload::StallBudget kEndless{.burst = std::chrono::hours(1)};

std::vector<Word> random_record(Random& random) {
  std::vector<Word> values(random.below(random.one_in(50) ? wire::kMinRingWords / 4 : 40));
  for (Word& word : values) word = random.bits();
  return with_values(wire::SchemaRecord{{.kind = wire::RecordKind::schema}}, values);
}

}  // namespace

TEST_CASE("records of any size cross a ring whole and in order, between two threads") {
  constexpr int kRecords = 20'000;
  for (const std::uint64_t seed : {1, 2, 3}) {
    CAPTURE(seed);
    // One mapping for both sides, so that TSan sees them touch the same memory.
    const wire::SharedRing memory(wire::create_ring_file(wire::kMinRingWords));
    std::atomic<int> refused = 0;
    const std::jthread job([&] {
      preload::RingWriter writer(memory.view(), kClock, kEndless);
      Random random(seed);
      for (int count = 0; count < kRecords; ++count) {
        const std::vector<Word> record = random_record(random);
        if (!writer.try_write(copy_of(record)) &&
            writer.write(copy_of(record)) != preload::RingWriter::Outcome::written)
          ++refused;
      }
      writer.close();
    });

    collector::RingReader reader(memory.view());
    Random random(seed);
    int same = 0;
    while (!reader.is_spent()) {
      reader.poll();
      for (auto words = reader.peek(); !words.empty(); words = reader.peek()) {
        const bool is_gap =
            wire::load_record<wire::RecordHeader>(words.data()).kind == wire::RecordKind::gap;
        if (!is_gap && std::ranges::equal(words, random_record(random))) ++same;
        reader.pop(words);
      }
    }
    CHECK(refused == 0);
    CHECK(same == kRecords);
  }
}

}  // namespace optap::test
