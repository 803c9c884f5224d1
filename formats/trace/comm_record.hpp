/// Reads what an op's inputs and outputs say of communication.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "formats/trace/events.hpp"

namespace optap::trace {

/// Holds all that one input or output holds, however it is nested.
struct FlatValue {
  const Tensor* first_tensor = nullptr;
  std::size_t first_index = 0;  ///< It is the index of that tensor among those of the op.
  std::size_t tensors = 0;
  std::uint64_t elements = 0;
  std::vector<std::int64_t> integers;
  std::vector<std::string> texts;
  bool is_opaque = false;
  bool hides_tensors = false;

  /// Gives its dtype to arguments that have none yet.
  void lend_dtype(CommArguments& arguments) const;
  /// Returns nothing for a list of which a trace tells only a part.
  [[nodiscard]] CommArguments::Splits splits() const {
    return is_opaque ? std::nullopt : std::optional(integers);
  }
};

std::vector<FlatValue> flat_values(const Signature& values, std::span<const std::uint64_t> numbers);
FlatValue flat_whole(const Signature& values, std::span<const std::uint64_t> numbers);

/// Holds the inputs of a `record_param_comms`.
struct CommRecord {
  CommArguments arguments;  ///< They lack the sequence number and the outputs.
  std::int64_t number = 0;  ///< It is the backend's own count of its calls.
  std::int64_t rank = 0;    ///< It is the peer or the root, if the call has one.
};

/// Returns nothing if the inputs are not those of such a record.
std::optional<CommRecord> read_comm_record(const Signature& inputs,
                                           std::span<const std::uint64_t> numbers);
void add_outputs(CommArguments& arguments, const Signature& outputs,
                 std::span<const std::uint64_t> numbers);

/// Returns the arguments of any `record_param_comms`, also of one that is no collective: a wait, a
/// group's set-up, or the all-reduce inside a barrier. Returns nothing for other ops.
std::optional<CommArguments> comm_arguments_of(const Op& op);

}  // namespace optap::trace
