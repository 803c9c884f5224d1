#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <unordered_map>
#include <utility>

#include "formats/trace/events.hpp"

namespace optap::tools {

/// Follows the memory that the allocators of one process have given out.
///
/// It pairs each free with its allocation, and makes each change hold its size and its device's
/// total. The job records true totals. For the CPU, older captures and other tools' traces have
/// none, so there it adds up the blocks that it has seen, and says when those are not all.
class LiveAllocations {
 public:
  struct Change {
    wire::MemoryChange change;
    trace::Stack owner;
    trace::HeapKnowledge knowledge;
  };

  /// Torch's profiler keeps a total for the CPU that misses whatever happened while it was off.
  explicit LiveAllocations(bool is_imported) : is_imported_(is_imported) {}

  /// Returns the free that `record` is. An allocation where a block is known shows that its free
  /// was lost.
  std::optional<Change> free(const wire::MemoryChange& record);
  Change allocate(const wire::MemoryChange& record, trace::Stack owner);

  /// Changes are missing here, as before a window.
  void forget();

 private:
  struct Block {
    std::uint64_t bytes = 0;
    trace::Stack owner;
  };

  struct Device {
    std::unordered_map<std::uint64_t, Block> blocks;
    std::uint64_t sum = 0;  ///< Those blocks take so many bytes.
    bool has_totals = false;
  };

  Device& device_of(const wire::MemoryChange& record);
  [[nodiscard]] Change completed(const Device& device, wire::MemoryChange change,
                                 trace::Stack owner) const;

  std::map<std::pair<std::int8_t, std::int8_t>, Device> devices_;
  std::uint32_t stretch_ = 0;
  bool is_imported_;
};

}  // namespace optap::tools
