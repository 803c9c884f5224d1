#include "collector/assemble/collectives.hpp"

#include <algorithm>

#include "formats/wire/rank_list.hpp"

namespace optap::collector {
namespace {

using trace::CollectiveKind;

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

/// All that one input or output holds, however it is nested.
struct FlatValue {
  const trace::Tensor* first_tensor = nullptr;
  std::uint64_t first_address = 0;
  std::size_t tensors = 0;
  std::uint64_t elements = 0;
  std::vector<std::int64_t> integers;
  std::vector<std::string> texts;
  bool is_opaque = false;
  bool hides_tensors = false;

  /// Takes what the value uses off the front of `rest`.
  void add(const trace::Value& value, capture::RawOperands& rest) {
    if (const auto* const tensor = std::get_if<trace::Tensor>(&value.is)) {
      if (tensors++ == 0)
        std::tie(first_tensor, first_address) = std::pair(tensor, rest.tensors[0].impl);
      if (const auto& sizes = tensor->sizes) {
        std::uint64_t product = 1;
        for (const std::int64_t size : *sizes) product *= static_cast<std::uint64_t>(size);
        elements += product;
      }
      rest = {rest.numbers.subspan(1), rest.tensors.subspan(1)};
    } else if (const auto* const number = std::get_if<trace::Number>(&value.is)) {
      if (number->kind <= trace::Number::Kind::unsigned_integer)
        integers.push_back(static_cast<std::int64_t>(rest.numbers[0]));
      rest.numbers = rest.numbers.subspan(number->kind == trace::Number::Kind::complex ? 2 : 1);
    } else if (const auto* const text = std::get_if<trace::Text>(&value.is)) {
      texts.push_back(text->bytes);
    } else if (const auto* const list = std::get_if<trace::Sequence>(&value.is)) {
      for (const trace::Value& element : list->elements) add(element, rest);
    } else {
      const auto* const opaque = std::get_if<trace::Opaque>(&value.is);
      hides_tensors = opaque != nullptr && opaque->kind == trace::Opaque::kTensorList;
      is_opaque = opaque != nullptr && !hides_tensors;
    }
  }
};

FlatValue all_inputs(const capture::Begin& begin) {
  FlatValue all;
  capture::RawOperands rest = begin.inputs;
  for (const trace::Value& value : begin.call->inputs.values()) all.add(value, rest);
  return all;
}

std::vector<FlatValue> flat_values(const trace::Signature& signature, capture::RawOperands rest) {
  std::vector<FlatValue> flat(signature.values().size());
  for (std::size_t index = 0; index < flat.size(); ++index)
    flat[index].add(signature.values()[index], rest);
  return flat;
}

void take_dtype(trace::Collective& collective, const FlatValue& value) {
  if (value.first_tensor == nullptr || !collective.dtype.empty()) return;
  collective.dtype = value.first_tensor->dtype;
  collective.item_size = value.first_tensor->item_size;
}

}  // namespace

CollectivePtr Collectives::begin(trace::OpId id, const capture::Begin& begin,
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
CollectivePtr Collectives::from_operator(trace::OpId id, const capture::Begin& begin) {
  std::string_view name = std::string_view(begin.call->op->name).substr(kOperatorPrefix.size());
  if (name.ends_with('_')) name.remove_suffix(1);
  const std::optional<CollectiveKind> kind = collective_kind(name);
  const std::vector<FlatValue> inputs = flat_values(begin.call->inputs, begin.inputs);
  const auto group = std::ranges::find_if(inputs, &FlatValue::is_opaque);
  if (!kind || group == inputs.begin() || group == inputs.end()) return nullptr;

  auto collective = std::make_shared<trace::Collective>(
      trace::Collective{.kind = *kind, .name = std::string(name), .call = id});
  const FlatValue& input = group[-1];
  if (kind != CollectiveKind::barrier) {  // Its tensor only picks a backend.
    collective->in_elements = input.elements;
    collective->out_elements = inputs.front().elements;
    take_dtype(*collective, input);
    take_dtype(*collective, inputs.front());
  }
  if (input.hides_tensors && &input == &inputs.front()) unsized_[begin.thread] = collective;
  if (name == "alltoall_base" && inputs.end() - group > 2) {
    collective->out_splits = group[1].integers;
    collective->in_splits = group[2].integers;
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
        {collective, input.first_address,
         kind == CollectiveKind::reduce_scatter ? std::max<std::size_t>(input.tensors, 1) : 1});
  }
  return collective;
}

// An old torch.profiler shows a list's tensors only in the range around NCCL's launch.
void Collectives::take_sizes(const capture::Begin& range) {
  const auto call = unsized_.extract(range.thread);
  if (!call) return;
  const FlatValue input = all_inputs(range);
  call.mapped()->in_elements = call.mapped()->out_elements = input.elements;
  take_dtype(*call.mapped(), input);
}

void Collectives::describe(const CollectivePtr& collective, const wire::GroupCall& note) {
  name_group(*collective, note.group);
  collective->group_size = note.size;
  if (note.is_gloo == 0) return;
  if (!collective->is_point_to_point()) collective->sequence = note.collectives + 1;
  count(*collective, note.operations == 0);
  const auto queued =
      std::ranges::find(queued_.rbegin(), queued_.rend(), collective, &Queued::collective);
  if (queued != queued_.rend()) queued->is_gloo = true;
}

CollectivePtr Collectives::from_record(trace::OpId id, const capture::Begin& begin,
                                       CollectivePtr* outer) {
  const std::vector<FlatValue> inputs = flat_values(begin.call->inputs, begin.inputs);
  // Tensors come first, if there are any. The rest is counted from the group's names.
  enum Field : std::int8_t {
    sequence = -1,
    rank = 1,
    name,
    in_splits,
    out_splits,
    start,
    stride,
    size
  };
  const auto group =
      std::ranges::find_if(inputs, [](const FlatValue& value) { return !value.texts.empty(); });
  if (group == inputs.begin() || inputs.end() - group <= size || group[name].texts.empty())
    return nullptr;
  for (const Field field : {sequence, rank, start, stride, size}) {
    if (group[field].integers.empty()) return nullptr;
  }
  const auto number = [&](Field field) { return group[field].integers.front(); };
  const std::optional<CollectiveKind> kind = collective_kind(group[name].texts.front());
  if (!kind) return nullptr;  // Waits and set-up have such records too.

  auto collective = std::make_shared<trace::Collective>(
      trace::Collective{.kind = *kind,
                        .name = group[name].texts.front(),
                        .call = id,
                        .group_description = group->texts.size() > 1 ? group->texts[1] : "",
                        .group_size = static_cast<std::uint64_t>(number(size)),
                        .in_elements = inputs.front().elements,
                        .in_splits = group[in_splits].integers,
                        .out_splits = group[out_splits].integers});
  if (outer != nullptr && *outer) {
    // Some releases make a barrier of an all-reduce, which has a record inside the barrier's.
    if ((*outer)->is_from_record) return nullptr;
    collective->tag = (*outer)->tag;
    std::erase_if(queued_, [&](const Queued& queued) { return queued.collective == *outer; });
    outer->reset();
  }
  collective->is_from_record = true;
  take_dtype(*collective, inputs.front());
  name_group(*collective, group->texts.front());
  const auto is_rank = [](std::int64_t value) { return value >= 0 && value < wire::kMostRanks; };
  if (collective->group_ranks.empty() && is_rank(number(start)) && is_rank(number(size)) &&
      is_rank(number(stride)) && number(stride) > 0) {
    for (std::int64_t index = 0; index < number(size); ++index)
      collective->group_ranks.push_back(
          static_cast<std::uint32_t>(number(start) + (index * number(stride))));
  }
  if (names_a_peer(*kind) && number(rank) >= 0) collective->peer = number(rank);
  if (!collective->is_point_to_point() && number(sequence) > 0)
    collective->sequence = number(sequence);
  // Messages and collectives are numbered apart, and those that are coalesced share a number.
  Backend& backend = backend_of(*collective);
  const bool is_new = !backend.is_used && !has_breaks_;
  count(*collective,
        number(sequence) <= 1 && (is_new || (collective->sequence && backend.latest > 1)));
  backend.is_used = true;
  backend.latest = collective->sequence.value_or(backend.latest);
  return collective;
}

// Two threads serve each group's queue, so work may start out of turn. Its first input tells whose
// it is, unless it has none or has a copy, as the all-reduces do of which Gloo makes a
// reduce-scatter.
CollectivePtr Collectives::claim_work(const capture::Begin& begin, std::string_view name) {
  const std::optional<CollectiveKind> kind = collective_kind(name);
  const FlatValue input = all_inputs(begin);
  auto found = std::ranges::find_if(queued_, [&](const Queued& queued) {
    return queued.collective->kind == kind && input.tensors > 0 &&
           queued.first_input == input.first_address;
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
  take_dtype(*collective, input);  // torch.profiler tells none for a list of tensors.
  if (--found->works == 0 || collective->kind == kind) queued_.erase(found);
  return collective;
}

void Collectives::end(CollectivePtr& collective, const trace::Call& call, const capture::End& end) {
  unsized_.erase(end.thread);
  if (call.op->name == trace::kCollectiveRecord) {
    for (const FlatValue& output : flat_values(*end.result, end.outputs)) {
      collective->out_elements += output.elements;
      take_dtype(*collective, output);
    }
  } else if (end.result->coverage() == trace::Coverage::missing && !end.unfinished &&
             !end.straddles) {
    std::erase_if(queued_, [&](const Queued& queued) { return queued.collective == collective; });
    if (collective->is_point_to_point()) backend_of(*collective).are_all_seen = false;
    collective.reset();
  } else {
    backend_of(*collective).is_used = true;
  }
}

void Collectives::forget() {
  queued_.clear();
  has_breaks_ = true;
  for (auto& [group, backend] : backends_) backend.are_all_seen = false;
}

void Collectives::name_group(trace::Collective& collective, const std::string& name) const {
  collective.group = name;
  const auto known = std::ranges::find(known_, name, &trace::ProcessGroup::name);
  if (known == known_.end()) return;
  collective.group_description = known->description;
  collective.group_ranks = known->ranks;
}

Collectives::Backend& Collectives::backend_of(const trace::Collective& collective) {
  return backends_[{collective.group, collective.is_from_record}];
}

// A job that destroys its groups and makes them again gets the same names.
void Collectives::count(trace::Collective& collective, bool is_groups_first) {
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

}  // namespace optap::collector
