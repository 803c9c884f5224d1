#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/base/external_sorter.hpp"
#include "formats/capture/codec/records.hpp"
#include "formats/import/staging/intern_table.hpp"

namespace optap::imports {

/// Of those that begin at one moment, the first kind comes first. Its body holds:
enum class EventKind : std::uint8_t {
  python_call,  ///< A frame, and the line that called it or 0.
  op,           ///< An `OpHead`, and what `write_op` writes.
  allocation,   ///< The bytes of a `wire::MemoryChange`.
  gpu,          ///< What `write_gpu` writes.
};

struct Event {
  /// Work on a device has this until a call has shown whose it is.
  static constexpr std::uint32_t kUndecided = UINT32_MAX;

  EventKind kind{};
  std::uint32_t process = 0;  ///< It is counted from 0.
  std::int32_t tid = 0;
  std::int64_t begin = 0;  ///< It is in nanoseconds.
  std::int64_t end = 0;
  std::int64_t order = 0;  ///< It breaks ties among those of its kind.
};

/// Holds what may differ between two ops with the same inputs.
struct OpHead {
  std::int64_t sequence = -1;
  std::uint32_t torch_thread = 0;  ///< It is 0 if it is not known.
  std::uint32_t backend = 0;       ///< It is that of its `wire::KernelNode`, or 0.
};

/// Torch keeps no more of a list either.
inline constexpr std::size_t kLongestList = 4097;

/// Holds the inputs or the outputs of an op.
struct Values {
  trace::Coverage coverage = trace::Coverage::off;
  std::vector<trace::Value> values;
  std::vector<std::uint64_t> numbers;
  std::vector<capture::TensorAddress> tensors;
  std::size_t elements = 0;  ///< It counts those of all its lists.

  /// Returns whether one of its lists takes one more element. If not, that counts it as cut.
  bool has_room(trace::Sequence& list);
};

/// Returns whether an op may end on another thread, which neither format marks.
inline bool may_end_on_any_thread(std::string_view name) {
  return name.starts_with("gloo:");
}

struct ParsedOp {
  std::string_view name;
  std::string_view schema;
  trace::Scope scope = trace::Scope::function;
  std::uint32_t forward_thread = 0;
  Values inputs;
  Values outputs;
};

template <class Plain>
std::string_view bytes_of(const Plain& plain) {
  return {reinterpret_cast<const char*>(&plain), sizeof plain};
}

/// Takes it off the front of `bytes`.
template <class Plain>
Plain take(std::string_view& bytes) {
  Plain plain;
  bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(&plain), sizeof plain));
  return plain;
}

/// Sorts the events of one rank on disk, since a trace has them in any order and a capture in that
/// of time. The readers add them, and then a `ProcessBuilder` takes them, all on one thread.
class EventSorter {
 public:
  using Consumer = std::function<void(const Event&, std::string_view body)>;

  explicit EventSorter(const std::filesystem::path& scratch);

  /// Each of these returns part of a body, which lasts until the next call.
  std::string_view write_op(const ParsedOp& op);
  std::string_view write_gpu(const trace::GpuShape& shape, const wire::GpuInstance& instance);
  /// `frame.function` of a module is its name.
  std::string_view write_frame(const trace::FrameContent& frame);

  /// The body is the two parts together.
  void add(const Event& event, std::string_view body, std::string_view more = {});
  /// Gives the events so far that are `kUndecided` to a process.
  void decide(std::uint32_t process);
  /// Process by process, each in the order of time.
  void drain(const Consumer& consume);

  [[nodiscard]] bool empty() const { return first_ > last_; }
  [[nodiscard]] std::int64_t first() const { return first_; }
  [[nodiscard]] std::int64_t last() const { return last_; }

  InternTable<trace::Call> calls;
  InternTable<trace::Signature> results;
  InternTable<trace::GpuShape> shapes;
  InternTable<trace::FrameContent> frames;

 private:
  /// Ends the definition so far with their signature, and adds it and their operands to the body.
  template <class Item>
  void write_values(const Values& values, InternTable<Item>& definitions);

  io::ExternalSorter sorter_;
  io::ExternalSorter undecided_;
  ByteWriter definition_;
  ByteWriter body_;
  std::string record_;
  std::int64_t first_ = INT64_MAX;
  std::int64_t last_ = INT64_MIN;
};

/// These read back what `write_op` writes after a definition, and what `write_gpu` writes.
void read_operands(ByteReader& in, const trace::Signature& signature, Values& values);
wire::GpuInstance read_instance(ByteReader& in);

}  // namespace optap::imports
