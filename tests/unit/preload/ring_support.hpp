#pragma once

#include <algorithm>
#include <vector>

#include "formats/wire/records.hpp"

namespace optap::test {

using wire::Word;

inline constexpr auto kClock = wire::TickSource::monotonic;

inline auto copy_of(const std::vector<Word>& record) {
  return [&record](Word* first, const Word* limit) -> Word* {
    if (limit - first < std::ssize(record)) return nullptr;
    return std::ranges::copy(record, first).out;
  };
}

template <class Record>
std::vector<Word> with_values(Record record, const std::vector<Word>& values) {
  std::vector<Word> words(wire::kWordsOf<Record>);
  words.insert(words.end(), values.begin(), values.end());
  record.header.words = static_cast<std::uint32_t>(words.size());
  wire::store_record(words.data(), record);
  return words;
}

}  // namespace optap::test
