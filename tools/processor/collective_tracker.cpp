#include "tools/processor/collective_tracker.hpp"

#include <algorithm>

#include "formats/trace/comm_record.hpp"

namespace optap::tools {
namespace {

using trace::CollectiveKind;
using trace::FlatValue;

constexpr std::string_view kOperatorPrefix = "c10d::";
constexpr std::string_view kWorkPrefix = "gloo:";
constexpr std::string_view kNcclPrefix = "nccl:";
constexpr std::size_t kMostQueued = 4096;

/// Operators, Gloo's work and NCCL's records all spell these differently.
std::optional<CollectiveKind> collective_kind(std::string_view name) {
  using enum CollectiveKind;
  constexpr std::pair<std::string_view, CollectiveKind> kStarts[] = {
      {"allreduce", all_reduce},
      {"sparseallreduce", all_reduce},
      {"allgather", all_gather},
      {"alltoall", all_to_all},
      {"reducescatter", reduce_scatter},
      {"reduce", reduce},
      {"broadcast", broadcast},
      {"gather", gather},
      {"scatter", scatter},
      {"barrier", barrier},
      {"monitoredbarrier", barrier},
      {"send", send},
      {"recv", recv}};
  std::string letters(name);
  std::erase(letters, '_');
  for (const auto& [start, kind] : kStarts) {
    if (letters.starts_with(start)) return kind;
  }
  return std::nullopt;
}

bool names_a_peer(CollectiveKind kind) {
  using enum CollectiveKind;
  return kind == broadcast || kind == reduce || kind == gather || kind == scatter || kind == send ||
         kind == recv;
}

FlatValue all_inputs(const capture::Begin& begin) {
  return flat_whole(begin.call->inputs, begin.inputs.numbers);
}

/// Returns the address of its first TensorImpl, or 0.
std::uint64_t first_address(const FlatValue& input, const capture::Begin& begin) {
  return input.tensors > 0 ? begin.inputs.tensors[input.first_index].impl : 0;
}

}  // namespace

CollectivePtr CollectiveTracker::begin(trace::OpId id, const capture::Begin& begin,
                                       CollectivePtr* outer) {
  const trace::Call& call = *begin.call;
  if (call.inputs.coverage() != trace::Coverage::complete || call.inputs.is_partial())
    return nullptr;
  const std::string_view name = call.op->name;
  if (name.starts_with(kOperatorPrefix)) return from_operator(id, begin);
  if (name == trace::kCollectiveRecord) return from_record(id, begin, outer);
  if (name.starts_with(kNcclPrefix)) take_sizes(begin);
  if (!call.async || !name.starts_with(kWorkPrefix)) return nullptr;
  // A send or a receive starts inside its call. The rest go through a queue to Gloo's threads.
  if (outer != nullptr && *outer && (*outer)->is_point_to_point()) return *outer;
  return claim_work(begin, name.substr(kWorkPrefix.size()));
}

// Every schema has outputs and inputs, or tensors that are both; then the group; then options.
CollectivePtr CollectiveTracker::from_operator(trace::OpId id, const capture::Begin& begin) {
  std::string_view name = std::string_view(begin.call->op->name).substr(kOperatorPrefix.size());
  if (name.ends_with('_')) name.remove_suffix(1);
  const std::optional<CollectiveKind> kind = collective_kind(name);
  const std::vector<FlatValue> inputs = flat_values(begin.call->inputs, begin.inputs.numbers);
  const auto group = std::ranges::find_if(inputs, &FlatValue::is_opaque);
  if (!kind || group == inputs.begin() || group == inputs.end()) return nullptr;

  auto collective = std::make_shared<trace::Collective>(
      trace::Collective{{.name = std::string(name)}, *kind, id});
  const FlatValue& input = group[-1];
  if (kind != CollectiveKind::barrier) {  // Its tensor only picks a backend.
    collective->in_elements = input.elements;
    collective->out_elements = inputs.front().elements;
    collective->has_elements = !input.hides_tensors;
    input.lend_dtype(*collective);
    inputs.front().lend_dtype(*collective);
  }
  if (input.hides_tensors && &input == &inputs.front()) unsized_[begin.thread] = collective;
  if (name == "alltoall_base" && inputs.end() - group > 2) {
    collective->out_splits = group[1].splits();
    collective->in_splits = group[2].splits();
  }
  std::vector<std::int64_t> options;
  for (auto value = group; value != inputs.end(); ++value)
    options.insert(options.end(), value->integers.begin(), value->integers.end());
  const bool has_peer = names_a_peer(*kind) && name != "recv_any_source";
  if (has_peer && !options.empty()) collective->peer = options.front();
  if (collective->is_point_to_point() && options.size() > (has_peer ? 1U : 0U))
    collective->tag = options[has_peer ? 1 : 0];

  if (!collective->is_point_to_point() && name != "monitored_barrier") {
    if (queued_.size() == kMostQueued) queued_.pop_front();
    queued_.push_back(
        {collective, first_address(input, begin),
         kind == CollectiveKind::reduce_scatter ? std::max<std::size_t>(input.tensors, 1) : 1});
  }
  return collective;
}

// An old torch.profiler shows a list's tensors only in the range around NCCL's launch.
void CollectiveTracker::take_sizes(const capture::Begin& range) {
  const auto call = unsized_.extract(range.thread);
  if (!call) return;
  const FlatValue input = all_inputs(range);
  call.mapped()->in_elements = call.mapped()->out_elements = input.elements;
  call.mapped()->has_elements = input.tensors > 0;
  input.lend_dtype(*call.mapped());
}

void CollectiveTracker::describe(const CollectivePtr& collective, const wire::GroupCall& record) {
  collective->group = record.group;
  complete_group(*collective);
  collective->group_size = record.size;
  if (record.is_gloo == 0) return;
  if (!collective->is_point_to_point()) collective->sequence = record.collectives + 1;
  count(*collective, record.operations == 0);
  const auto queued =
      std::ranges::find(queued_.rbegin(), queued_.rend(), collective, &Queued::collective);
  if (queued != queued_.rend()) queued->is_gloo = true;
}

CollectivePtr CollectiveTracker::from_record(trace::OpId id, const capture::Begin& begin,
                                             CollectivePtr* outer) {
  std::optional<trace::CommRecord> record =
      read_comm_record(begin.call->inputs, begin.inputs.numbers);
  if (!record) return nullptr;
  const std::optional<CollectiveKind> kind = collective_kind(record->arguments.name);
  if (!kind) return nullptr;  // Waits and set-up have such records too.

  auto collective = std::make_shared<trace::Collective>(
      trace::Collective{std::move(record->arguments), *kind, id});
  if (outer != nullptr && *outer) {
    // Some releases make a barrier of an all-reduce, which has a record inside the barrier's.
    if ((*outer)->is_from_record) return nullptr;
    collective->tag = (*outer)->tag;
    std::erase_if(queued_, [&](const Queued& queued) { return queued.collective == *outer; });
    outer->reset();
  }
  collective->is_from_record = true;
  complete_group(*collective);
  if (names_a_peer(*kind) && record->rank >= 0) collective->peer = record->rank;
  if (!collective->is_point_to_point() && record->number > 0) collective->sequence = record->number;
  // Messages and collectives are numbered apart, and those that are coalesced share a number.
  Backend& backend = backend_of(*collective);
  const bool is_new = !backend.is_used && !has_breaks_;
  count(*collective,
        record->number <= 1 && (is_new || (collective->sequence && backend.latest > 1)));
  backend.is_used = true;
  backend.latest = collective->sequence.value_or(backend.latest);
  return collective;
}

// Two threads serve each group's queue, so work may start out of turn. Its first input tells whose
// it is, unless it has none or has a copy, as the all-reduces do of which Gloo makes a
// reduce-scatter.
CollectivePtr CollectiveTracker::claim_work(const capture::Begin& begin, std::string_view name) {
  const std::optional<CollectiveKind> kind = collective_kind(name);
  const FlatValue input = all_inputs(begin);
  auto found = std::ranges::find_if(queued_, [&](const Queued& queued) {
    return queued.collective->kind == kind && input.tensors > 0 &&
           queued.first_input == first_address(input, begin);
  });
  if (found == queued_.end()) {
    found = std::ranges::find_if(queued_, [&](const Queued& queued) {
      const trace::Collective& call = *queued.collective;
      if (!queued.is_gloo) return false;
      return call.kind == kind ? call.in_elements == input.elements
                               : call.kind == CollectiveKind::reduce_scatter &&
                                     kind == CollectiveKind::all_reduce;
    });
  }
  if (found == queued_.end()) return nullptr;
  CollectivePtr collective = found->collective;
  input.lend_dtype(*collective);  // torch.profiler tells none for a list of tensors.
  if (--found->works == 0 || collective->kind == kind) queued_.erase(found);
  return collective;
}

void CollectiveTracker::end(CollectivePtr& collective, const trace::Call& call,
                            const capture::End& end) {
  unsized_.erase(end.thread);
  if (call.op->name == trace::kCollectiveRecord) {
    add_outputs(*collective, *end.result, end.outputs.numbers);
  } else if (end.result->coverage() == trace::Coverage::missing && !end.unfinished &&
             !end.straddles) {
    std::erase_if(queued_, [&](const Queued& queued) { return queued.collective == collective; });
    if (collective->is_point_to_point()) backend_of(*collective).are_all_seen = false;
    collective.reset();
  } else {
    backend_of(*collective).is_used = true;
  }
}

void CollectiveTracker::forget() {
  queued_.clear();
  has_breaks_ = true;
  for (auto& [group, backend] : backends_) backend.are_all_seen = false;
}

void CollectiveTracker::complete_group(trace::Collective& collective) const {
  const auto known = std::ranges::find(known_, collective.group, &trace::ProcessGroup::name);
  if (known == known_.end()) return;
  collective.group_description = known->description;
  if (!known->ranks.empty()) collective.group_ranks = known->ranks;
}

CollectiveTracker::Backend& CollectiveTracker::backend_of(const trace::Collective& collective) {
  return backends_[{collective.group, collective.is_from_record}];
}

// A job that destroys its groups and makes them again gets the same names.
void CollectiveTracker::count(trace::Collective& collective, bool is_groups_first) {
  Backend& backend = backend_of(collective);
  if (is_groups_first)
    backend = {.life = backend.life + (backend.is_used ? 1 : 0), .are_all_seen = true};
  collective.group_life = backend.life;
  if (!collective.is_point_to_point()) return;
  if (!collective.peer) {
    backend.are_all_seen = false;  // It takes the turn of a sender that nothing names.
  } else if (backend.are_all_seen) {
    collective.sequence = ++backend.messages[{collective.kind, *collective.peer, collective.tag}];
  }
}

}  // namespace optap::tools
