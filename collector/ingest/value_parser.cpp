#include "collector/ingest/value_parser.hpp"

#include <utility>

namespace optap::collector {
namespace {

using trace::device_name;
using wire::ValueKind;

constexpr std::size_t kBodyWords = wire::kWordsOf<wire::TensorBody>;

class Words {
 public:
  explicit Words(std::span<const Word> words) : rest_(words) {}

  [[nodiscard]] bool empty() const { return rest_.empty(); }

  std::span<const Word> take(std::size_t count) {
    if (count > rest_.size()) [[unlikely]] {
      throw CorruptRing("a value runs past its record");
    }
    const auto taken = rest_.first(count);
    rest_ = rest_.subspan(count);
    return taken;
  }

  Word next() { return take(1)[0]; }

  /// Returns the bytes of the string value whose `head` has just been taken.
  std::string text(Word head) {
    if (wire::kind_of(head) != ValueKind::string) throw CorruptRing("a string is missing");
    const std::size_t size = wire::payload_of(head);
    return {reinterpret_cast<const char*>(take(wire::words_for_bytes(size)).data()), size};
  }

 private:
  std::span<const Word> rest_;
};

class Parser {
 public:
  Parser(std::span<const Word> values, const wire::TorchFacts& torch)
      : in_(values), torch_(torch) {}

  std::vector<trace::Value> all() {
    std::vector<trace::Value> values;
    while (!in_.empty()) values.push_back(value(0));
    return values;
  }

 private:
  trace::Value value(unsigned depth) {
    using Kind = trace::Number::Kind;
    Word head = in_.next();
    std::uint64_t cut = 0;
    if (wire::kind_of(head) == ValueKind::cut)
      cut = wire::payload_of(std::exchange(head, in_.next()));
    const std::uint64_t payload = wire::payload_of(head);

    switch (wire::kind_of(head)) {
      case ValueKind::none:
        return {};
      case ValueKind::boolean:
        return {trace::Boolean{payload != 0}};
      case ValueKind::small_int:
        return number(Kind::integer, 0);
      case ValueKind::wide_int:
        return number(Kind::integer, 1);
      case ValueKind::unsigned_int:
        return number(Kind::unsigned_integer, 1);
      case ValueKind::real:
        return number(Kind::real, 1);
      case ValueKind::complex:
        return number(Kind::complex, 2);
      case ValueKind::device:
        return {trace::Device{device_name(static_cast<std::int8_t>(payload),
                                          static_cast<std::int8_t>(payload >> 8))}};
      case ValueKind::string:
        return {trace::Text{in_.text(head), cut}};
      case ValueKind::list:
      case ValueKind::tuple:
        return {trace::Sequence{wire::kind_of(head) == ValueKind::tuple, elements(payload, depth),
                                cut}};
      case ValueKind::opaque:
        if (payload >= std::size(wire::kOpaqueNames)) break;
        return {trace::Opaque{std::string(wire::kOpaqueNames[payload])}};
      case ValueKind::tensor:
        return {tensor(wire::load_record<wire::TensorHead>(&head))};
      case ValueKind::undefined_tensor:
        return {trace::UndefinedTensor{}};
      case ValueKind::cut:
        break;
    }
    throw CorruptRing("a value is of no known kind");
  }

  trace::Value number(trace::Number::Kind kind, std::size_t words) {
    in_.take(words);
    return {trace::Number{kind}};
  }

  std::vector<trace::Value> elements(std::uint64_t count, unsigned depth) {
    if (depth > wire::kMaxValueDepth) throw CorruptRing("values are nested too deeply");
    std::vector<trace::Value> values;
    for (; count > 0; --count) values.push_back(value(depth + 1));
    return values;
  }

  trace::Tensor tensor(const wire::TensorHead& head) {
    const auto has = [&](std::uint8_t field) { return (head.absent & field) == 0; };
    trace::Tensor tensor{.dtype = "unknown", .has_storage = has(wire::kNoStorage)};
    if (head.dtype < torch_.dtypes.size() && !torch_.dtypes[head.dtype].name.view().empty()) {
      tensor.dtype = torch_.dtypes[head.dtype].name.view();
      tensor.item_size = torch_.dtypes[head.dtype].item_size;
    }
    if (has(wire::kNoDevice)) tensor.device = device_name(head.device_type, head.device_index);
    in_.take(kBodyWords);
    const auto sizes = in_.take(head.rank);
    const auto strides = in_.take(head.rank);
    if (has(wire::kNoSizes)) tensor.sizes.emplace(sizes.begin(), sizes.end());
    if (has(wire::kNoStrides)) tensor.strides.emplace(strides.begin(), strides.end());
    return tensor;
  }

  Words in_;
  const wire::TorchFacts& torch_;
};

}  // namespace

std::vector<trace::Value> parse_values(std::span<const Word> values,
                                       const wire::TorchFacts& torch) {
  return Parser(values, torch).all();
}

std::string parse_string(std::span<const Word> value) {
  Words in(value);
  return in.text(in.next());
}

wire::MetadataRecord parse_metadata(std::uint64_t position, std::span<const Word> members) {
  std::optional<wire::MetadataRecord> record = wire::blank<wire::MetadataRecord>(position);
  if (!record) throw CorruptRing("a note is of no known kind");
  Words in(members);
  wire::for_each_member(*record,
                        trace::Overloaded{[&](std::uint64_t& number) { number = in.next(); },
                                          [&](std::string& text) { text = in.text(in.next()); }});
  return std::move(*record);
}

}  // namespace optap::collector
