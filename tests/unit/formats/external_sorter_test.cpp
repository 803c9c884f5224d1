#include <doctest/doctest.h>

#include <algorithm>
#include <utility>

#include "formats/base/external_sorter.hpp"
#include "formats/export/chakra/graph.hpp"
#include "tests/unit/support.hpp"

namespace optap::test {

TEST_CASE("a spool sorts more than its memory holds, and leaves no file") {
  using Record = std::pair<io::ExternalSorter::Key, std::string>;
  // No file, a few, and more than one pass can merge.
  for (const std::int64_t count : {0, 5, 200, 4000}) {
    const io::TemporaryFolder folder;
    io::ExternalSorter sorter(folder.path(), 2000);
    Random random(7);
    std::vector<Record> records;
    for (std::int64_t index = 0; index < count; ++index) {
      const auto time = static_cast<std::int64_t>(random.below(100)) - 50;
      records.push_back({{time, 0, -index}, random.bytes(random.one_in(500) ? 200'000 : 60)});
      sorter.add(records.back().first, records.back().second);
    }
    CHECK(std::filesystem::is_empty(folder.path()) == (count < 200));

    std::vector<Record> drained;
    sorter.drain(
        [&](const auto& key, std::string_view bytes) { drained.emplace_back(key, bytes); });
    std::ranges::sort(records);
    CHECK((drained == records));
    CHECK(std::filesystem::is_empty(folder.path()));
  }
}

TEST_CASE("the table of recent ids forgets only what is out of use") {
  chakra::LruMap<std::uint64_t> recent(10);
  recent.put(1, 100);
  for (std::uint64_t id = 2; id < 100; ++id) {
    recent.put(id, id);
    REQUIRE(recent.find(1) != nullptr);
  }
  CHECK(*recent.find(1) == 100);
  CHECK(recent.find(92) != nullptr);
  CHECK(recent.find(70) == nullptr);
}

}  // namespace optap::test
