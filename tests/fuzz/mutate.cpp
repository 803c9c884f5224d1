// libFuzzer changes bytes. These changes keep an input's form, and so get further into it.
#include <algorithm>
#include <random>

#include "formats/capture/codec/varint_io.hpp"
#include "tests/fuzz/target.hpp"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" std::size_t LLVMFuzzerMutate(char* data, std::size_t size, std::size_t most);

namespace optap::fuzz {
namespace {

class Mutator {
 public:
  Mutator(Numbers numbers, unsigned seed) : numbers_(numbers), engine_(seed) {}

  void change(Parts& parts) {
    // Half of the changes go by size, and half give a short part as many as a long one.
    std::size_t index = below(parts.size());
    for (std::size_t tries = below(2) * 4; tries > 0; --tries) {
      const std::size_t other = below(parts.size());
      if (parts[other].bytes.size() > parts[index].bytes.size()) index = other;
    }
    const auto place = parts.begin() + static_cast<std::ptrdiff_t>(index);
    const Part other = parts[below(parts.size())];
    switch (below(16)) {
      case 0:
        parts.erase(place);
        break;
      case 1:
        parts.insert(place, other);
        break;
      case 2:
        place->kind = other.kind;
        break;
      default:
        change(place->bytes);
    }
  }

  void change(std::string& bytes) {
    if (bytes.empty() || below(2) == 0) {
      const std::size_t size = bytes.size();
      bytes.resize(size + 64);
      bytes.resize(LLVMFuzzerMutate(bytes.data(), size, bytes.size()));
    } else if (numbers_ == Numbers::varints) {
      change_varint(bytes);
    } else if (numbers_ == Numbers::words) {
      const std::size_t width = below(2) == 0 ? 4 : 8;
      bytes.replace(below(bytes.size()) / width * width, width, bytes_of(extreme()), 0, width);
    } else if (below(4) == 0) {
      change_line(bytes);
    } else {
      change_word(bytes);
    }
  }

  std::size_t below(std::size_t bound) { return engine_() % bound; }

 private:
  /// Returns a number that is small, or near a power of two or its negative.
  std::uint64_t extreme() {
    if (below(4) == 0) return below(8);
    const std::size_t bits = below(2) == 0 ? below(64) : 60 + below(4);
    const std::uint64_t near = (std::uint64_t{1} << bits) + below(3) - 2;
    return below(4) == 0 ? ~near : near;
  }

  void change_varint(std::string& bytes) {
    const auto goes_on = [&](std::size_t at) { return (bytes[at] & 0x80) != 0; };
    std::size_t first = below(bytes.size());
    std::size_t last = first;
    while (first > 0 && goes_on(first - 1)) --first;
    while (last + 1 < bytes.size() && goes_on(last)) ++last;
    capture::ByteWriter number;
    number.varint(extreme());
    bytes.replace(first, last + 1 - first, number.view());
  }

  /// Returns the start and length of a stretch without any of `ends`.
  std::pair<std::size_t, std::size_t> any_stretch(const std::string& text, const char* ends) {
    const std::size_t at = text.find_first_not_of(ends, below(text.size()));
    if (at == std::string::npos) return {0, 0};
    const std::size_t first = text.find_last_of(ends, at) + 1;
    return {first, std::min(text.find_first_of(ends, at), text.size()) - first};
  }

  void change_line(std::string& text) {
    const auto [from, length] = any_stretch(text, "\n");
    const std::string other = text.substr(from, length + 1);
    const auto [first, size] = any_stretch(text, "\n");
    if (below(2) == 0) {
      text.erase(first, size + 1);
    } else {
      text.insert(first, other);
    }
  }

  void change_word(std::string& text) {
    constexpr const char* kMarks = "\"{}[],:= \n";
    if (const std::size_t at = text.find_first_of("0123456789", below(text.size()));
        at != std::string::npos && below(3) != 0) {
      const std::size_t first = text.find_last_not_of("0123456789.-", at) + 1;
      text.replace(first, text.find_first_not_of("0123456789.", at) - first,
                   std::to_string(static_cast<std::int64_t>(extreme())));
      return;
    }
    const auto [from, length] = any_stretch(text, kMarks);
    const std::string other = text.substr(from, length);
    const auto [first, size] = any_stretch(text, kMarks);
    text.replace(first, size, other);
  }

  Numbers numbers_;
  std::mt19937_64 engine_;
};

}  // namespace

std::string mutated(std::string_view input, Numbers numbers, unsigned seed) {
  Mutator mutator(numbers, seed);
  if (Parts parts = split(input); !parts.empty() && mutator.below(16) != 0) {
    mutator.change(parts);
    return std::string(input.substr(0, input.find(kPartMark))) + joined(parts);
  }
  std::string whole(input);
  mutator.change(whole);
  return whole;
}

}  // namespace optap::fuzz
