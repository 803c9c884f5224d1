#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <tuple>

#include "formats/capture/codec/records.hpp"
#include "formats/trace/collective.hpp"
#include "formats/trace/ranks.hpp"

namespace optap::tools {

using CollectivePtr = std::shared_ptr<trace::Collective>;

/// Recognises the calls of collectives among one process's ops, and finds the work of each.
class CollectiveTracker {
 public:
  explicit CollectiveTracker(std::span<const trace::ProcessGroup> groups) : known_(groups) {}

  /// Returns the collective whose call or work this op is, or null. `outer` is that of the op
  /// around it, which loses it to a `record_param_comms`.
  CollectivePtr begin(trace::OpId id, const capture::Begin& begin, CollectivePtr* outer);
  /// Adds the group to the call that has just begun.
  void describe(const CollectivePtr& collective, const wire::GroupCall& record);
  /// Ends a call, and resets `collective` if torch refused it.
  void end(CollectivePtr& collective, const trace::Call& call, const capture::End& end);
  /// Ops may be missing here.
  void forget();

 private:
  /// No thread has taken up the work of this call yet.
  struct Queued {
    CollectivePtr collective;
    std::uint64_t first_input = 0;  ///< This is the address of its TensorImpl.
    std::size_t works = 1;
    bool is_gloo = false;
  };

  /// Follows one backend of a group. Torch numbers no messages, so they are counted here, as long
  /// as none can have been missed.
  struct Backend {
    std::uint32_t life = 0;
    std::uint64_t latest = 0;  ///< Its last `record_param_comms` had this sequence number.
    bool is_used = false;
    bool are_all_seen = false;
    std::map<std::tuple<trace::CollectiveKind, std::int64_t, std::int64_t>, std::uint64_t> messages;
  };

  CollectivePtr from_operator(trace::OpId id, const capture::Begin& begin);
  CollectivePtr from_record(trace::OpId id, const capture::Begin& begin, CollectivePtr* outer);
  CollectivePtr claim_work(const capture::Begin& begin, std::string_view name);
  void take_sizes(const capture::Begin& range);
  /// Adds what is known of the group that it names.
  void complete_group(trace::Collective& collective) const;
  Backend& backend_of(const trace::Collective& collective);
  /// Gives it its group's life, and a message its number.
  void count(trace::Collective& collective, bool is_groups_first);

  std::span<const trace::ProcessGroup> known_;
  std::deque<Queued> queued_;
  /// These open calls work in place on tensors of unknown sizes.
  std::map<capture::ThreadIndex, CollectivePtr> unsized_;
  std::map<std::pair<std::string, bool>, Backend> backends_;
  bool has_breaks_ = false;
};

}  // namespace optap::tools
