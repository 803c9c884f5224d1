#pragma once

#include <tsl/robin_map.h>

#include <deque>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "collector/ingest/signature_matcher.hpp"
#include "formats/base/string_map.hpp"
#include "formats/trace/values.hpp"
#include "formats/wire/records.hpp"

namespace optap::collector {

/// Gives the records that differ only in numbers and addresses one shared object. The `RingMerger`
/// of each process owns one. What it returns is valid until it is called again.
///
/// Jobs repeat themselves, so it follows an earlier stretch of the same records. That spares it
/// parsing and hashing, and lets it fetch from memory what the records to come will need.
class Interner {
 public:
  Interner() = default;
  Interner(const Interner&) = delete;
  Interner& operator=(const Interner&) = delete;
  ~Interner() = default;

  /// This must come before the first record with a tensor in it.
  void learn(const wire::TorchFacts& torch) { torch_ = torch; }

  /// Each takes a whole record of its kind.
  trace::OperatorPtr schema(std::span<const Word> record);
  /// `op` is null if the record holds the name.
  const trace::CallPtr& call(std::span<const Word> record, const trace::OperatorPtr& op);
  /// Interns the values that follow the first `fixed_words` of an end or a track event.
  const trace::SignaturePtr& signature(std::span<const Word> record, std::size_t fixed_words);

  /// These two describe the last call or signature. The index is a small number that stands for it.
  [[nodiscard]] const capture::RawOperands& operands() const { return operands_; }
  [[nodiscard]] std::uint32_t index() const { return index_; }

 private:
  static constexpr std::size_t kHistoryLength = 1 << 17;

  struct alignas(64) Entry {
    SignatureMatcher matcher;
    trace::CallPtr call;
    trace::SignaturePtr result;
    std::uint32_t index = 0;
    std::uint32_t last_seen = 0;  ///< This is a position in the history.
  };

  template <class Make>
  const Entry& intern(SignatureMatcher::Label label, std::span<const Word> values,
                      const Make& make);
  template <class Make>
  Entry& look_up(SignatureMatcher::Label label, std::span<const Word> values, const Make& make);
  trace::OperatorPtr find_operator(std::string name, std::string schema);

  Entry*& history(std::uint32_t position) { return history_[position % kHistoryLength]; }

  Entry no_entry_;  ///< It matches no record.
  std::vector<Entry*> history_ = std::vector<Entry*>(kHistoryLength, &no_entry_);
  std::uint32_t position_ = 0;
  std::uint32_t followed_ = 0;  ///< The entry at this position is expected next.
  std::uint32_t index_ = 0;
  capture::RawOperands operands_;
  std::vector<std::uint64_t> numbers_;
  std::vector<capture::TensorAddress> tensors_;

  SignatureMatcher scratch_;
  std::deque<Entry> entries_;
  tsl::robin_map<std::string_view, Entry*, text::StringHash> by_key_;
  std::size_t key_bytes_ = 0;
  std::map<std::pair<std::string, std::string>, trace::OperatorPtr> operators_;
  wire::TorchFacts torch_;
};

}  // namespace optap::collector
