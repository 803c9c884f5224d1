#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "formats/base/pointer_cache.hpp"
#include "formats/export/chakra/node.hpp"

namespace optap::chakra {

/// Maps ids to values. It forgets one only after `capacity` others have been used since.
template <class Value>
class LruMap {
 public:
  explicit LruMap(std::size_t capacity = 125'000) : capacity_(capacity) {}

  /// Returns null if there is none. The pointer lasts until the next call.
  Value* find(std::uint64_t id) {
    if (const auto found = newer_.find(id); found != newer_.end()) return &found.value();
    const auto found = older_.find(id);
    return found != older_.end() ? &put(id, found->second) : nullptr;
  }

  Value& put(std::uint64_t id, Value value) {
    if (newer_.size() >= capacity_) {
      std::swap(newer_, older_);
      newer_.clear();
    }
    return newer_[id] = std::move(value);
  }

 private:
  std::size_t capacity_;
  tsl::robin_map<std::uint64_t, Value, trace::AddressHash> newer_;
  tsl::robin_map<std::uint64_t, Value, trace::AddressHash> older_;
};

/// Finds what each node depends on. An edge can only lead to a node that it has already given
/// out, so none dangles and there is no cycle, whatever the capture lacks.
class Graph {
 public:
  struct Links {
    std::uint64_t id = 0;
    std::uint64_t parent = 0;  ///< It is 0 if there is none.
    std::vector<std::uint64_t> data;
  };

  /// Nodes that are no ops get ids from `first_spare_id` up.
  explicit Graph(std::uint64_t first_spare_id) : spare_id_(first_spare_id) {}

  /// Nodes come in the order in which they were called. Returns null for one that is no node.
  const Links* add(const PendingNode& pending);

 private:
  using StreamKey = std::pair<std::uint32_t, std::uint32_t>;  ///< It pairs a context and a stream.

  struct Work {
    std::uint64_t node = 0;
    trace::Time begin{};
    trace::Time end{};
  };
  /// Holds the last work of each stream that something must wait for.
  using Frontier = std::map<StreamKey, Work>;

  struct Stream {
    /// It holds what the next work would wait for after each recent call, by correlation id.
    std::deque<std::pair<std::uint64_t, Frontier>> history;

    [[nodiscard]] Frontier before(std::uint64_t correlation) const;
    void record(std::uint64_t correlation, Frontier frontier);
  };

  struct Transfer {
    std::uint64_t node = 0;
    trace::Time returned{};
    trace::Time done{};  ///< An op that begins from then on is taken to have waited for it.
  };

  struct Thread {
    std::uint64_t last = 0;
    Frontier awaited;
    std::optional<Transfer> transfer;  ///< It lasts until the first op after its call.
  };

  /// Holds where the present content of a tensor or a storage comes from.
  struct Source {
    std::uint64_t node = 0;
    /// A node lasts only for its self time, so its result is there after the last op inside it.
    std::uint64_t last_inside = 0;
    std::uint64_t transfer_reading = 0;
    std::int32_t tid = 0;
    bool is_transfer = false;
  };

  struct OpenOp {
    std::uint64_t id = 0;
    std::int32_t tid = 0;
    bool holds_ops = false;
    std::vector<std::uint64_t> writes;
  };

  void end_ops_until(trace::Time time);
  void start_node(const PendingNode& pending);
  void follow_tensors(const PendingNode& pending);
  void add_op(const PendingNode& pending);
  void add_transfer(const PendingNode& pending);
  void add_gpu_work(const PendingNode& pending);
  void add_wait(const PendingNode& pending);
  void depend_on(std::uint64_t node);

  std::uint64_t spare_id_;
  Links links_;
  std::unordered_map<std::int32_t, Thread> threads_;
  std::map<StreamKey, Stream> streams_;
  /// They are sorted by their ends, and the innermost comes first.
  std::map<std::pair<trace::Time, std::uint64_t>, OpenOp> open_;
  std::unordered_set<std::uint64_t> open_ids_;
  LruMap<bool> ended_;
  LruMap<Source> sources_;
};

}  // namespace optap::chakra
