#include "preload/sources/torch/index_data/recorder.hpp"

#include <tsl/robin_map.h>

#include <algorithm>
#include <memory>
#include <new>
#include <optional>
#include <vector>

#include "formats/wire/sealed_memfd.hpp"
#include "preload/sources/torch/abi/api.hpp"
#include "preload/sources/torch/index_data/int_tensor_reader.hpp"
#include "preload/transport/thread_ring.hpp"

namespace optap::preload::index {
namespace {

constexpr std::string_view kAten = "aten::";

// clang-format off
/// Ops whose names start so, after "aten::" and underscores, may fail on other values, give other
/// shapes, or touch other memory.
constexpr std::string_view kIndexing[] = {
    "bincount", "cross_entropy_loss", "ctc_loss", "embedding", "gather", "index", "max_unpool",
    "multi_margin_loss", "multilabel_margin_loss", "nll_loss", "one_hot", "pack_padded_sequence",
    "put", "repeat_interleave", "scatter", "segment_reduce", "sparse_coo_tensor", "take",
    "tensor_split", "unique", "unsafe_index", "unsafe_masked_index"};
// clang-format on

bool has_entry(std::string_view list, std::string_view name) {
  while (!list.empty()) {
    const std::size_t length = std::min(list.find(','), list.size());
    if (std::string_view(list.data(), length) == name) return true;
    list.remove_prefix(std::min(length + 1, list.size()));
  }
  return false;
}

bool has_defaults(std::string_view list) {
  return list.empty() || has_entry(list, "default");
}

/// Tells whether a `wire::TraceConfig::index_ops` holds this op, by name or as one of the defaults.
bool has_op(std::string_view list, std::string_view op) {
  if (has_entry(list, op)) return true;
  if (!op.starts_with(kAten)) return false;
  op.remove_prefix(kAten.size());
  if (has_entry(list, op)) return true;
  while (op.starts_with('_')) op.remove_prefix(1);
  return has_defaults(list) &&
         std::ranges::any_of(kIndexing, [op](auto start) { return op.starts_with(start); });
}

using wire::IndexInput;
using wire::ValueKind;

/// Values count as at least this against the budget, which so bounds the tables of them too.
constexpr std::uint64_t kLeastCharge = 1024;

constinit const Layout* layout = nullptr;
constinit std::atomic<std::uint32_t> windows_opened{0};
constinit std::atomic<std::uint64_t> budget_left{0};

bool take_from_budget(std::uint64_t bytes) {
  for (std::uint64_t left = budget_left; left >= bytes;) {
    if (budget_left.compare_exchange_weak(left, left - bytes)) return true;
  }
  return false;
}

class Buffer {
 public:
  /// Returns null if memory has run out.
  std::byte* room(std::size_t bytes) {
    if (bytes > size_) {
      const ErrnoGuard keep_errno;
      memory_.reset(new (std::nothrow) std::byte[bytes]);
      size_ = memory_ ? bytes : 0;
    }
    return memory_.get();
  }

  /// Keeps only a little of the job's memory between ops.
  void trim() {
    if (size_ > std::size_t{1} << 20) *this = {};
  }

 private:
  std::unique_ptr<std::byte[]> memory_;
  std::size_t size_ = 0;
};

/// Reads and sends the index data of one thread, and remembers which values it has sent.
class Recorder {
 public:
  explicit Recorder(std::shared_ptr<ThreadRing> ring) : ring_(std::move(ring)) {}

  /// Forgets what was for an earlier window.
  void follow_window() {
    if (const std::uint32_t window = windows_opened; window != window_) {
      window_ = window;
      listed_.clear();
      sent_ = {};
      largest_sent_ = 0;
    }
  }

  bool is_op_listed(const wire::TraceConfig& config, std::string_view name, std::uint32_t schema) {
    if (!config.has("index_data")) return false;
    if (schema == 0) return has_op(config.index_ops, name);
    if (schema >= listed_.size()) listed_.resize(schema + 1);
    std::optional<bool>& listed = listed_[schema];
    if (!listed) listed = has_op(config.index_ops, name);
    return *listed;
  }

  /// Counts the tensors in `input`.
  void read_all(ValuesView values, bool with_values, std::uint64_t& input, unsigned depth = 0) {
    for (std::size_t index = 0; index < values.size(); ++index) {
      const ValueView value = values[index];
      const ValueKind kind = wire::kind_of(value.head(layout->tags));
      if (kind == ValueKind::tensor) {
        read(value.tensor(layout->tensor), with_values, input++);
      } else if ((kind == ValueKind::list || kind == ValueKind::tuple) &&
                 depth < wire::kMaxValueDepth) {
        read_all(kind == ValueKind::list ? value.box().list() : value.box().tuple(), with_values,
                 input, depth + 1);
      }
    }
  }

  void read(const TensorView& tensor, bool with_values, std::uint64_t input) {
    if (!integers_.locate(tensor)) return;
    IndexInput record{.input = input, .is_unsigned = integers_.is_unsigned() ? 1U : 0U};
    const Copy copy = tensor.device().type == fixed::kCpuDevice ? Copy::done : fetch(tensor);
    if (copy != Copy::done) {
      record.outcome = copy == Copy::capturing ? IndexInput::capturing : IndexInput::unreachable;
    } else {
      std::optional<Range> range;
      record.outcome =
          with_values ? store(tensor.dtype(), record.content, range) : IndexInput::range_only;
      if (!range) range = integers_.range();
      record.least = range->least;
      record.greatest = range->greatest;
    }
    record.dropped_before = dropped_;
    dropped_ = ring_->writer.write_metadata(record) ? 0 : dropped_ + 1;
    fetched_.trim();
    gathered_.trim();
  }

 private:
  struct Sent {
    Range range;
    std::uint16_t dtype = 0;  ///< The values have that range as this dtype.
  };

  Copy fetch(const TensorView& tensor) {
    const std::span<const std::byte> extent = integers_.extent();
    if (tensor.device().type != fixed::kCudaDevice || extent.size() > wire::kMaxContentBytes)
      return Copy::failed;
    std::byte* const copy = fetched_.room(extent.size());
    if (copy == nullptr) return Copy::failed;
    integers_.move_to(copy);
    return copy_from_device(tensor.device().index, extent, copy);
  }

  /// Also gives the range, if it comes by it.
  IndexInput::Outcome store(std::uint16_t dtype, wire::ContentId& content,
                            std::optional<Range>& range) {
    const std::size_t size = integers_.bytes();
    if (size > wire::kMaxContentBytes || (size > budget_left && size > largest_sent_))
      return IndexInput::over_budget;
    const std::byte* row = integers_.extent().data();
    if (!integers_.is_row()) {
      std::byte* const room = gathered_.room(size);
      if (room == nullptr) return IndexInput::lost;
      integers_.gather(room);
      row = room;
    }

    const std::string_view bytes(reinterpret_cast<const char*>(row), size);
    const wire::ContentId id = wire::content_id(bytes);
    auto sent = sent_.find(id);
    if (sent == sent_.end()) {
      if (!take_from_budget(std::max<std::uint64_t>(size, kLeastCharge)))
        return IndexInput::over_budget;
      if (!send_blob(ring_->writer, bytes)) return IndexInput::lost;
      sent = sent_.try_emplace(id, Sent{integers_.range(), dtype}).first;
      largest_sent_ = std::max(largest_sent_, size);
    }
    if (sent->second.dtype == dtype) range = sent->second.range;
    content = id;
    return IndexInput::stored;
  }

  std::shared_ptr<ThreadRing> ring_;
  std::uint32_t window_ = 0;
  std::vector<std::optional<bool>> listed_;  ///< A schema's number is the index.
  tsl::robin_map<wire::ContentId, Sent, wire::ContentId::Hash> sent_;
  std::size_t largest_sent_ = 0;
  std::uint64_t dropped_ = 0;
  IntTensorReader integers_;
  Buffer fetched_;
  Buffer gathered_;
};
using Recorders = SourceThreads<Recorder>;

/// Returns the calling thread's recorder, or null outside a window or if it can have none.
Recorder* recorder_for(const wire::TraceConfig* config) {
  Recorder* const recorder = config != nullptr ? Recorders::get() : nullptr;
  if (recorder != nullptr) recorder->follow_window();
  return recorder;
}

}  // namespace

bool start() {
  layout = loaded_torch.layout;
  return layout != nullptr && Recorders::start();
}

void configure(const wire::TraceConfig* config) {
  if (config != nullptr &&
      (!config->has("arguments") || !(config->has("index_data") || config->has("index_ranges"))))
    config = nullptr;
  if (config != nullptr && config != active_config) {
    budget_left = config->index_budget;
    ++windows_opened;
  }
  active_config = config;
}

void read_op(std::string_view name, std::uint32_t schema, ValuesView inputs) {
  const wire::TraceConfig* const config = active_config;
  Recorder* const recorder = recorder_for(config);
  if (recorder == nullptr) return;
  const bool with_values = recorder->is_op_listed(*config, name, schema);
  std::uint64_t input = 0;
  if (with_values || config->has("index_ranges")) recorder->read_all(inputs, with_values, input);
}

void read_kernel_input(std::string_view name, std::uint64_t input, const TensorView& tensor) {
  const wire::TraceConfig* const config = active_config;
  Recorder* const recorder = recorder_for(config);
  if (recorder == nullptr) return;
  // Any kernel may be a fused lookup.
  const bool with_values = (config->has("index_data") && has_defaults(config->index_ops)) ||
                           recorder->is_op_listed(*config, name, 0);
  if (with_values || config->has("index_ranges")) recorder->read(tensor, with_values, input);
}

}  // namespace optap::preload::index
