#include "formats/import/staging/kineto_et_linker.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <set>

#include "formats/base/units.hpp"
#include "formats/import/json/fields.hpp"
#include "formats/trace/collective.hpp"
#include "formats/trace/hash.hpp"

namespace optap::imports {
namespace {

enum Side : std::uint8_t { node_side, span_side };

/// Each thread of one file is compared with each of the other.
constexpr std::size_t kMaxAlignedThreads = 256;

/// Holds a thread's ops in the order of their ids.
struct OpOrder {
  explicit OpOrder(std::vector<std::pair<std::int64_t, std::uint64_t>> ops) {
    std::ranges::sort(ops);
    for (const auto& [id, token] : ops) {
      ids.push_back(id);
      tokens.push_back(token);
    }
  }

  std::vector<std::int64_t> ids;
  std::vector<std::uint64_t> tokens;
};

/// Returns where `part` first occurs in `whole`, from `start` on. `memmem` takes linear time.
std::optional<std::size_t> find_run(std::span<const std::uint64_t> whole,
                                    std::span<const std::uint64_t> part, std::size_t start) {
  const std::span rest = whole.subspan(start);
  const auto* const found = static_cast<const char*>(
      memmem(rest.data(), rest.size_bytes(), part.data(), part.size_bytes()));
  if (found == nullptr) return std::nullopt;
  return (found - reinterpret_cast<const char*>(whole.data())) / sizeof(std::uint64_t);
}

/// Says where all the ops of one file's thread are among those of the other's.
struct Overlap {
  const OpOrder* thread = nullptr;  ///< The spans are on it.
  std::span<const std::int64_t> nodes;
  std::span<const std::int64_t> spans;
  bool is_ambiguous = false;  ///< Another place fits as well.
};

Overlap longest_overlap(const OpOrder& nodes, const std::vector<OpOrder>& threads) {
  Overlap best;
  for (const OpOrder& spans : threads) {
    const bool holds_nodes = spans.ids.size() >= nodes.ids.size();
    const auto& whole = (holds_nodes ? spans : nodes).tokens;
    const auto& part = (holds_nodes ? nodes : spans).tokens;
    const std::optional<std::size_t> at = find_run(whole, part, 0);
    if (!at || part.size() < best.nodes.size()) continue;
    best = {&spans, std::span(nodes.ids).subspan(holds_nodes ? 0 : *at, part.size()),
            std::span(spans.ids).subspan(holds_nodes ? *at : 0, part.size()),
            part.size() == best.nodes.size() || find_run(whole, part, *at + 1)};
  }
  return best;
}

/// The asynchronous ops count as a thread of their own.
std::int64_t thread_of(const TraceLinker::Op& op, std::int64_t thread) {
  return op.fingerprint.is_async ? INT64_MAX : thread;
}

/// Adds a tensor's place and sizes to a hash. Kineto writes those of a scalar as it does none.
std::uint64_t mix_shape(std::uint64_t hash, std::size_t position, const trace::Value& value) {
  const auto* const tensor = std::get_if<trace::Tensor>(&value.is);
  if (tensor == nullptr || !tensor->sizes || tensor->sizes->empty()) return hash;
  return trace::mix(hash + position, *tensor->sizes);
}

}  // namespace

Fingerprint::Fingerprint(std::string_view op_name, const Values& inputs)
    : name(trace::mix(0, op_name)), is_async(may_end_on_any_thread(op_name)) {
  // A Kineto trace has the tensors of a collective only as one flat one.
  if (inputs.coverage != trace::Coverage::complete || op_name == trace::kCollectiveRecord) return;
  shapes = 1;
  bool hides_lists = false;
  for (std::size_t position = 0; position < inputs.values.size(); ++position) {
    const trace::Value& value = inputs.values[position];
    shapes = mix_shape(shapes, position, value);
    const auto* const opaque = std::get_if<trace::Opaque>(&value.is);
    hides_lists |= opaque != nullptr && opaque->kind == trace::Opaque::kTensorList;
    if (const auto* const list = std::get_if<trace::Sequence>(&value.is)) {
      for (const trace::Value& one : list->elements)
        listed_shapes = mix_shape(listed_shapes, position, one);
    }
  }
  if (hides_lists) listed_shapes = 0;
}

void TraceLinker::add_span(const Op& op, bool has_record_id, const Event& event,
                           std::string_view body) {
  has_record_ids_ |= has_record_id;
  has_shapes_ |= op.fingerprint.shapes != 0;
  has_sequences_ |= op.head.sequence >= 0;
  if (!has_record_ids_ && op.id != 0)
    old_spans_[{event.process, thread_of(op, event.tid)}].push_back(op);
  sorter_.add({op.id, span_side, 0},
              record_.assign(bytes_of(op)).append(bytes_of(event)).append(body));
}

void TraceLinker::add_node(const Op& op, std::string_view body) {
  if (!has_record_ids_)
    node_threads_[thread_of(op, op.head.torch_thread)].emplace_back(op.id, token_of(op));
  (has_record_ids_ ? sorter_ : old_nodes_)
      .add({op.id, node_side, 0}, record_.assign(bytes_of(op)).append(body));
}

std::uint64_t TraceLinker::token_of(const Op& op) const {
  // Kineto gives an op that has no inputs no shapes.
  const std::uint64_t shapes =
      has_shapes_ && op.fingerprint.shapes != 1 ? op.fingerprint.shapes : 0;
  const auto sequence = static_cast<std::uint64_t>(has_sequences_ ? op.head.sequence : 0);
  return trace::mix(0, std::array{op.fingerprint.name, shapes, sequence});
}

bool TraceLinker::align(std::uint32_t process) {
  std::vector<OpOrder> threads;
  std::size_t span_count = 0;
  for (const auto& [thread, spans] : std::exchange(old_spans_, {})) {
    if (thread.first != process || threads.size() == kMaxAlignedThreads) continue;
    ThreadOps ops;
    ops.reserve(spans.size());
    for (const Op& span : spans) ops.emplace_back(span.id, token_of(span));
    threads.emplace_back(std::move(ops));
    span_count += spans.size();
  }

  std::map<std::int64_t, std::int64_t> span_of_node;
  std::set<const OpOrder*> taken;
  std::size_t node_count = 0;
  std::size_t thread_count = 0;
  bool is_ambiguous = false;
  for (auto& [thread, ops] : node_threads_) {
    node_count += ops.size();
    if (++thread_count > kMaxAlignedThreads) continue;
    const OpOrder nodes(std::move(ops));
    const Overlap overlap = longest_overlap(nodes, threads);
    is_ambiguous |= overlap.is_ambiguous;
    if (overlap.is_ambiguous || !taken.insert(overlap.thread).second) continue;
    for (std::size_t index = 0; index < overlap.nodes.size(); ++index)
      span_of_node[overlap.nodes[index]] = overlap.spans[index];
  }

  const bool is_aligned = 2 * span_of_node.size() > std::min(node_count, span_count);
  if (!is_aligned && is_ambiguous && !has_shapes_) {
    throw BadValue(
        "the torch.profiler trace has neither record function ids nor shapes, and its ops fit "
        "those "
        "of the other in several places");
  }
  old_nodes_.drain([&](const io::ExternalSorter::Key& key, std::string_view record) {
    sorter_.add({is_aligned ? span_of_node[key[0]] : key[0], node_side, 0}, record);
  });
  return is_aligned;
}

TraceLinker::Counts TraceLinker::finish(EventSorter& events, std::uint32_t process) {
  const bool are_ids_sure = has_record_ids_ || align(process);
  Counts counts;
  std::uint64_t other_names = 0;
  std::uint64_t other_shapes = 0;
  std::int64_t node_id = 0;
  Op node;
  sorter_.drain([&](const io::ExternalSorter::Key& key, std::string_view record) {
    const auto op = take<Op>(record);
    if (key[1] == node_side) {
      ++counts.unmatched_nodes;
      std::tie(node_id, node) = std::pair(key[0], op);
      record_ = record;
      return;
    }
    const auto event = take<Event>(record);
    if (key[0] != 0 && key[0] == node_id && event.process == process) {
      if (op.fingerprint.name != node.fingerprint.name) {
        ++other_names;
      } else if (!op.fingerprint.fits(node.fingerprint)) {
        ++other_shapes;
      } else {
        node_id = 0;
        ++counts.paired;
        --counts.unmatched_nodes;
        return events.add(event, bytes_of(node.head), record_);
      }
    }
    ++counts.unmatched_spans;
    events.add(event, bytes_of(op.head), record);
  });

  if (counts.paired + other_shapes == 0 && counts.unmatched_nodes > 0)
    throw BadValue("they have no op in common");
  // Even in a true pair, Kineto respells some names and tells an odd tensor's sizes its own way.
  if (are_ids_sure ? other_names > counts.paired || other_shapes * 100 > counts.paired
                   : other_names + other_shapes > 0) {
    throw BadValue(fmt::format("they give other names or shapes to {} of the {} that share an id",
                               text::grouped(other_names + other_shapes),
                               text::counted(other_names + other_shapes + counts.paired, "op")));
  }
  return counts;
}

}  // namespace optap::imports
