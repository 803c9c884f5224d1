#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/import/staging/event_sorter.hpp"

namespace optap::imports {

/// Holds hashes of what both kinds of trace tell of an op.
struct Fingerprint {
  Fingerprint() = default;
  Fingerprint(std::string_view op_name, const Values& inputs);

  /// Returns whether a node has the shapes that this span tells.
  [[nodiscard]] bool fits(const Fingerprint& node) const {
    return shapes == 0 || node.shapes == 0 ||
           (shapes == node.shapes && (listed_shapes == 0 || listed_shapes == node.listed_shapes));
  }

  std::uint64_t name = 0;
  std::uint64_t shapes = 0;         ///< It hashes its tensors, or is 0 if the trace hides them.
  std::uint64_t listed_shapes = 0;  ///< It is the same for those in its lists.
  bool is_async = false;            ///< The files may put it on different threads.
};

/// Gives each op of a Kineto trace the schema and values of its node in an execution trace.
///
/// Both files name an op by the id of its record function. An old Kineto trace has only
/// an "External id", which counts from the profiler's own start and in blocks for each thread. Such
/// files are aligned by the order of each thread's ops, and by those ids only if no op contradicts
/// them. Either way an op takes only a node that has its name and its shapes.
///
/// All spans come before the first node.
class TraceLinker {
 public:
  struct Op {
    std::int64_t id = 0;  ///< It is 0 if it has none.
    Fingerprint fingerprint;
    OpHead head;
  };

  struct Counts {
    std::uint64_t paired = 0;
    std::uint64_t unmatched_nodes = 0;
    std::uint64_t unmatched_spans = 0;
  };

  explicit TraceLinker(const std::filesystem::path& scratch)
      : sorter_(scratch), old_nodes_(scratch) {}

  void add_span(const Op& op, bool has_record_id, const Event& event, std::string_view body);
  void add_node(const Op& op, std::string_view body);

  /// Adds every span to `events`. A node without one has no time, and is left out. Only the spans
  /// of `process` get nodes. Throws `BadValue`, with the reason, if the files are no pair.
  Counts finish(EventSorter& events, std::uint32_t process);

  [[nodiscard]] bool has_shapes() const { return has_shapes_; }

 private:
  /// Holds the ids of a thread's ops, each with a hash of all that the two files must agree on.
  using ThreadOps = std::vector<std::pair<std::int64_t, std::uint64_t>>;

  [[nodiscard]] std::uint64_t token_of(const Op& op) const;
  /// Moves the nodes of an old pair to `sorter_`, under the ids of their spans. Returns false if
  /// the order of the ops does not tell those, and the nodes keep their own.
  bool align(std::uint32_t process);

  io::ExternalSorter sorter_;
  io::ExternalSorter old_nodes_;
  std::map<std::pair<std::uint32_t, std::int64_t>, std::vector<Op>> old_spans_;
  std::map<std::int64_t, ThreadOps> node_threads_;
  std::string record_;
  bool has_record_ids_ = false;
  bool has_shapes_ = false;
  bool has_sequences_ = false;
};

/// Returns the value for `OpHead::backend`.
inline std::uint32_t backend_number(std::string_view name) {
  if (name == "triton") return wire::KernelNode::triton;
  return name == "cpp" ? wire::KernelNode::cpp : 0;
}

}  // namespace optap::imports
