#include "formats/trace/comm_record.hpp"

#include <algorithm>

#include "formats/wire/rank_list.hpp"

namespace optap::trace {
namespace {

/// Walks the values of an op, and takes its numbers and counts its tensors in step with them.
struct Flattener {
  std::span<const std::uint64_t> numbers;
  std::size_t tensors = 0;

  void add(const Value& value, FlatValue& flat) {
    if (const auto* const tensor = std::get_if<Tensor>(&value.is)) {
      if (flat.tensors++ == 0)
        std::tie(flat.first_tensor, flat.first_index) = std::pair(tensor, tensors);
      if (const auto& sizes = tensor->sizes) {
        std::uint64_t product = 1;
        for (const std::int64_t size : *sizes) product *= static_cast<std::uint64_t>(size);
        flat.elements += product;
      }
      ++tensors;
      numbers = numbers.subspan(1);
    } else if (const auto* const number = std::get_if<Number>(&value.is)) {
      if (number->kind <= Number::Kind::unsigned_integer)
        flat.integers.push_back(static_cast<std::int64_t>(numbers[0]));
      numbers = numbers.subspan(numbers_in(value));
    } else if (const auto* const text = std::get_if<Text>(&value.is)) {
      flat.texts.push_back(text->bytes);
    } else if (const auto* const list = std::get_if<Sequence>(&value.is)) {
      for (const Value& element : list->elements) add(element, flat);
    } else {
      const auto* const opaque = std::get_if<Opaque>(&value.is);
      flat.hides_tensors = opaque != nullptr && opaque->kind == Opaque::kTensorList;
      flat.is_opaque = opaque != nullptr && !flat.hides_tensors;
    }
  }
};

/// Torch gives -1 for the start and the stride of ranks that are unevenly spaced.
std::vector<std::uint32_t> spaced_ranks(std::int64_t start, std::int64_t stride,
                                        std::int64_t size) {
  const auto is_rank = [](std::int64_t value) { return value >= 0 && value < wire::kMostRanks; };
  std::vector<std::uint32_t> ranks;
  if (!is_rank(start) || !is_rank(size) || !is_rank(stride) || stride == 0) return ranks;
  ranks.reserve(static_cast<std::size_t>(size));
  for (std::int64_t index = 0; index < size; ++index)
    ranks.push_back(static_cast<std::uint32_t>(start + (index * stride)));
  return ranks;
}

}  // namespace

void FlatValue::lend_dtype(CommArguments& arguments) const {
  if (first_tensor == nullptr || !arguments.dtype.empty()) return;
  arguments.dtype = first_tensor->dtype;
  arguments.item_size = first_tensor->item_size;
}

std::vector<FlatValue> flat_values(const Signature& values,
                                   std::span<const std::uint64_t> numbers) {
  Flattener flattener{numbers};
  std::vector<FlatValue> flat;
  flat.reserve(values.values().size());
  for (const Value& value : values.values()) flattener.add(value, flat.emplace_back());
  return flat;
}

FlatValue flat_whole(const Signature& values, std::span<const std::uint64_t> numbers) {
  Flattener flattener{numbers};
  FlatValue all;
  for (const Value& value : values.values()) flattener.add(value, all);
  return all;
}

std::optional<CommRecord> read_comm_record(const Signature& inputs,
                                           std::span<const std::uint64_t> numbers) {
  if (inputs.is_partial()) return std::nullopt;
  const std::vector<FlatValue> flat = flat_values(inputs, numbers);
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
      std::ranges::find_if(flat, [](const FlatValue& value) { return !value.texts.empty(); });
  if (group == flat.begin() || flat.end() - group <= size || group[name].texts.empty())
    return std::nullopt;
  for (const Field field : {sequence, rank, start, stride, size}) {
    if (group[field].integers.empty()) return std::nullopt;
  }
  const auto number = [&](Field field) { return group[field].integers.front(); };
  CommRecord record{
      {.name = group[name].texts.front(),
       .group = group->texts.front(),
       .group_description = group->texts.size() > 1 ? group->texts[1] : "",
       .group_size = static_cast<std::uint64_t>(std::max<std::int64_t>(number(size), 0)),
       .group_ranks = spaced_ranks(number(start), number(stride), number(size)),
       .in_elements = flat.front().elements,
       .in_splits = group[in_splits].splits(),
       .out_splits = group[out_splits].splits()},
      number(sequence),
      number(rank)};
  flat.front().lend_dtype(record.arguments);
  return record;
}

void add_outputs(CommArguments& arguments, const Signature& outputs,
                 std::span<const std::uint64_t> numbers) {
  const FlatValue all = flat_whole(outputs, numbers);
  arguments.out_elements += all.elements;
  all.lend_dtype(arguments);
}

std::optional<CommArguments> comm_arguments_of(const Op& op) {
  if (op.call->op->name != kCollectiveRecord) return std::nullopt;
  std::optional<CommRecord> record = read_comm_record(op.call->inputs, op.inputs.numbers);
  if (!record) return std::nullopt;
  if (record->number > 0) record->arguments.sequence = record->number;
  add_outputs(record->arguments, *op.result, op.outputs.numbers);
  return std::move(record->arguments);
}

}  // namespace optap::trace
