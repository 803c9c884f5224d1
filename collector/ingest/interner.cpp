#include "collector/ingest/interner.hpp"

#include <algorithm>

#include "collector/ingest/value_parser.hpp"

namespace optap::collector {
namespace {

/// Past this the tables start afresh, so a job whose shapes never repeat cannot fill memory.
constexpr std::size_t kMaxKeyBytes = std::size_t{4} << 20;

trace::Coverage coverage_of(const wire::RecordHeader& header) {
  switch (header.coverage) {
    case wire::Coverage::complete:
      return trace::Coverage::complete;
    case wire::Coverage::off:
      return trace::Coverage::off;
    case wire::Coverage::lost:
      return trace::Coverage::lost;
    case wire::Coverage::missing:
      return trace::Coverage::missing;
  }
  throw CorruptRing("a record's coverage is of no known kind");
}

/// Removes the first value, which must be a string.
std::string take_string(std::vector<trace::Value>& values) {
  auto* const text = values.empty() ? nullptr : std::get_if<trace::Text>(&values.front().is);
  if (text == nullptr) throw CorruptRing("a name is not a string");
  std::string bytes = std::move(text->bytes);
  if (text->cut != 0) bytes += "...";
  values.erase(values.begin());
  return bytes;
}

/// `SignatureMatcher::matches` checks the length, so the forward thread can take its place.
Word label_word(Word header, std::uint32_t forward_thread) {
  static_assert(offsetof(wire::RecordHeader, words) == 4);
  return (header & UINT32_MAX) | Word{forward_thread} << 32;
}

}  // namespace

template <class Make>
const Interner::Entry& Interner::intern(SignatureMatcher::Label label, std::span<const Word> values,
                                        const Make& make) {
  __builtin_prefetch(history(followed_ + 6));
  __builtin_prefetch(&history(followed_ + 6)->last_seen, 1);
  const Entry& soon = *history(followed_ + 3);
  soon.matcher.prefetch();
  __builtin_prefetch(soon.call.get());
  __builtin_prefetch(soon.call ? &soon.call->inputs : soon.result.get());

  Entry* entry = history(followed_);
  if (!entry->matcher.matches(label, values)) [[unlikely]] {
    entry = &look_up(label, values, make);
    if (entry->last_seen != 0) followed_ = entry->last_seen;
  }
  ++followed_;
  history(entry->last_seen = ++position_) = entry;
  index_ = entry->index;
  operands_ = entry->matcher.extract(values, numbers_.data(), tensors_.data());
  return *entry;
}

template <class Make>
[[gnu::noinline]] Interner::Entry& Interner::look_up(SignatureMatcher::Label label,
                                                     std::span<const Word> values,
                                                     const Make& make) {
  scratch_.compile(label, values);
  if (const auto found = by_key_.find(scratch_.key()); found != by_key_.end())
    return *found->second;

  if (key_bytes_ > kMaxKeyBytes) {
    std::ranges::fill(history_, &no_entry_);
    by_key_.clear();
    entries_.clear();
    operators_.clear();
    key_bytes_ = 0;
  }
  numbers_.resize(std::max(numbers_.size(), values.size()));
  tensors_.resize(numbers_.size());
  Entry& entry = entries_.emplace_back(make(parse_values(values, torch_)));
  entry.matcher = scratch_;
  entry.index = static_cast<std::uint32_t>(entries_.size() - 1);
  key_bytes_ += entry.matcher.key().size();
  by_key_.emplace(entry.matcher.key(), &entry);
  return entry;
}

trace::OperatorPtr Interner::schema(std::span<const Word> record) {
  std::vector<trace::Value> strings =
      parse_values(record.subspan(wire::kWordsOf<wire::SchemaRecord>), torch_);
  std::string name = take_string(strings);
  return find_operator(std::move(name), take_string(strings));
}

const trace::CallPtr& Interner::call(std::span<const Word> record, const trace::OperatorPtr& op) {
  const auto begin = [&] { return wire::load_record<wire::BeginRecord>(record.data()); };
  const auto make = [&](std::vector<trace::Value> inputs) {
    const wire::RecordHeader header = begin().header;
    return Entry{.call = std::make_shared<trace::Call>(
                     trace::Call{.op = op ? op : find_operator(take_string(inputs), ""),
                                 .scope = static_cast<trace::Scope>(header.scope),
                                 .async = header.async != 0,
                                 .forward_thread = begin().forward_thread,
                                 .inputs = {std::move(inputs), coverage_of(header)}})};
  };
  // The entry keeps its operator alive, so the address in its label stays unique.
  const SignatureMatcher::Label label{label_word(record[0], begin().forward_thread),
                                      reinterpret_cast<Word>(op.get())};
  return intern(label, record.subspan(wire::kWordsOf<wire::BeginRecord>), make).call;
}

const trace::SignaturePtr& Interner::signature(std::span<const Word> record,
                                               std::size_t fixed_words) {
  const auto make = [&](std::vector<trace::Value> outputs) {
    const auto header = wire::load_record<wire::RecordHeader>(record.data());
    return Entry{.result =
                     std::make_shared<trace::Signature>(std::move(outputs), coverage_of(header))};
  };
  return intern({label_word(record[0], 0)}, record.subspan(fixed_words), make).result;
}

trace::OperatorPtr Interner::find_operator(std::string name, std::string schema) {
  trace::OperatorPtr& op = operators_[{name, schema}];
  if (!op) op = std::make_shared<trace::Operator>(std::move(name), std::move(schema));
  return op;
}

}  // namespace optap::collector
