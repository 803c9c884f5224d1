#pragma once

#include <tsl/robin_map.h>

#include <cstdint>
#include <span>
#include <vector>

#include "formats/base/pointer_cache.hpp"
#include "formats/capture/codec/records.hpp"
#include "formats/trace/events.hpp"
#include "formats/wire/tensor_ages.hpp"

namespace optap::tools {

/// Tells which tensor and storage an address stands for, in one process. Allocators reuse
/// addresses, so the job records with each whether it is new there. Where that is not known, as in
/// older captures, this goes by what the ops around show. See docs/reference/exports.md.
class TensorIdentities {
 public:
  /// This is a call of code from torch.compile, which allocates its buffers without an op.
  struct Graph {
    std::uint64_t began = 0;  ///< It is 0 for none.
    bool closed = false;      ///< Its op has listed all that it was given.
  };

  /// Holds what is kept from an op's begin to its end.
  struct OpState {
    std::vector<capture::TensorAddress> addresses;
    std::vector<trace::TensorIdentity> inputs;
    std::uint64_t began = 0;     ///< This is on the clock that counts begins and ends.
    std::uint64_t first_id = 0;  ///< Any lower one is older than the op.
    std::uint64_t name_hash = 0;
    /// The ops inside it can reach only its inputs and what it has made.
    bool closed = false;
    Graph graph;  ///< This graph's own code calls the ops directly inside this one.
  };

  /// Ids are drawn from `next_id`.
  explicit TensorIdentities(std::uint64_t& next_id) : next_id_(next_id) {}

  /// `parent` is null for an outermost op.
  void begin(const trace::Call& call, const capture::RawOperands& inputs, const OpState* parent,
             OpState& op);

  /// Returns the outputs' ids, which are valid until the next call.
  std::span<const trace::TensorIdentity> end(const trace::Signature& result,
                                             const capture::RawOperands& outputs,
                                             const OpState& op);

  /// From here on, every tensor is new.
  void forget();

 private:
  static constexpr std::size_t kMaxTensors = 500'000;

  struct Seen {
    std::uint64_t id = 0;
    std::uint64_t content = 0;  ///< It stays the same for as long as it is the same object.
    std::uint64_t made = 0;
    std::uint64_t touched = 0;
  };
  using Table = tsl::robin_map<std::uint64_t, Seen, trace::AddressHash>;

  /// This is a tensor or a storage as one record shows it.
  struct Observation {
    std::uint64_t address = 0;
    wire::Age age{};
    std::uint64_t content = 0;
  };

  static Observation storage_in(const capture::TensorAddress& address);
  static Observation tensor_in(const trace::Signature& signature,
                               const capture::RawOperands& operands, std::size_t index,
                               std::uint64_t storage_id);

  /// Returns the id of the object last seen at its address if it is the same, and else a new one.
  /// Where its age is unknown, `seems_same(seen)` decides.
  template <class Predicate>
  std::uint64_t resolve(Table& table, const Observation& object, const Predicate& seems_same);

  std::uint64_t& next_id_;
  std::uint64_t clock_ = 0;
  Table tensors_;
  Table storages_;
  std::vector<trace::TensorIdentity> outputs_;
};

}  // namespace optap::tools
