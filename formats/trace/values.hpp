/// Describes what an op was given and what it returned.
///
/// The part that repeats from call to call (kinds, dtypes, shapes, strings) is a `Signature`,
/// shared by all those calls. Numbers and the identity of tensors stand beside it, in the order
/// in which a depth-first walk of the values meets them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace optap::trace {

struct Value;

struct None {
  bool operator==(const None&) const = default;
};

struct Boolean {
  bool value = false;
  bool operator==(const Boolean&) const = default;
};

/// Stands for the bits of the next number, or of the next two if it is complex.
struct Number {
  enum class Kind : std::uint8_t { integer, unsigned_integer, real, complex };
  Kind kind = Kind::integer;
  bool operator==(const Number&) const = default;
};

struct Text {
  std::string bytes;      ///< They are as the job gave them, and not always UTF-8.
  std::uint64_t cut = 0;  ///< This many bytes are left out.
  bool operator==(const Text&) const = default;
};

struct Device {
  std::string name;
  bool operator==(const Device&) const = default;
};

/// Turns torch's numbers into a name such as "cuda:0".
std::string device_name(std::int8_t type, std::int8_t index);

/// Describes a value whose content is not recorded, under torch's name for its kind.
struct Opaque {
  /// This is a list of tensors of which torch.profiler tells nothing.
  static constexpr std::string_view kTensorList = "TensorList";

  std::string kind;
  bool operator==(const Opaque&) const = default;
};

struct UndefinedTensor {
  bool operator==(const UndefinedTensor&) const = default;
};

using Extents = std::vector<std::int64_t>;

/// Takes the next number as its storage offset, which means something only with storage and sizes.
struct Tensor {
  std::string dtype;
  std::uint8_t item_size = 0;
  bool has_storage = false;
  std::optional<std::string> device;
  std::optional<Extents> sizes;
  std::optional<Extents> strides;

  bool operator==(const Tensor&) const = default;
};

struct Sequence {
  bool tuple = false;
  std::vector<Value> elements;
  std::uint64_t cut = 0;  ///< This many elements are left out.
  bool operator==(const Sequence& other) const;
};

struct Value {
  std::variant<None, Boolean, Number, Text, Device, Opaque, UndefinedTensor, Tensor, Sequence> is;
  bool operator==(const Value&) const = default;
};

/// Returns how many of an op's numbers, and of its tensors, belong to a value.
std::size_t numbers_in(const Value& value);
std::size_t tensors_in(const Value& value);

/// Calls `take` with each tensor of a value, in the order of a depth-first walk.
template <class Take>
void for_each_tensor(const Value& value, const Take& take) {
  if (const auto* const tensor = std::get_if<Tensor>(&value.is)) take(*tensor);
  if (const auto* const list = std::get_if<Sequence>(&value.is)) {
    for (const Value& element : list->elements) for_each_tensor(element, take);
  }
}

/// Returns the product of sizes. They come from a file, so it need not fit an integer.
double elements_of(std::span<const std::int64_t> sizes);

/// No reader follows values deeper than this.
inline constexpr unsigned kMaxNesting = 64;

enum class Coverage : std::uint8_t {
  complete,
  off,      ///< They were not asked for, or torch's layout was unknown.
  lost,     ///< There was no room for them.
  missing,  ///< Torch offered none, as when the op raises or never ends.
};

class Signature {
 public:
  /// Holds what tensor identity needs to know of each tensor, without a walk.
  struct TensorSlot {
    std::uint64_t form = 0;  ///< It hashes its dtype, device, sizes and strides.
    std::size_t offset_number = 0;
  };

  Signature(std::vector<Value> values, Coverage coverage);

  [[nodiscard]] const std::vector<Value>& values() const { return values_; }
  [[nodiscard]] Coverage coverage() const { return coverage_; }
  [[nodiscard]] std::size_t number_count() const { return number_count_; }
  [[nodiscard]] const std::vector<TensorSlot>& tensors() const { return tensors_; }
  /// Returns roughly how many values it amounts to, with lists unpacked and long strings counted
  /// in.
  [[nodiscard]] std::size_t weight() const { return weight_; }
  /// Returns whether values were lost, or a list or string was cut.
  [[nodiscard]] bool is_partial() const { return partial_; }

 private:
  void index(const Value& value);

  // The collector reads `partial_` for every op, so it shares a cache line with a call's fields.
  Coverage coverage_;
  bool partial_;
  std::size_t number_count_ = 0;
  std::size_t weight_ = 1;
  std::vector<TensorSlot> tensors_;
  std::vector<Value> values_;
};

/// Mirrors torch's RecordScope. Values that have no name here pass through unchanged.
enum class Scope : std::uint8_t { function = 0, backward = 1, user = 7, unknown = 255 };

inline constexpr std::string_view kStepPrefix = "ProfilerStep#";
/// The name of the autograd engine's range around a backward node begins with this.
inline constexpr std::string_view kEnginePrefix = "autograd::engine::evaluate_function";

/// Says what torch's naming conventions say of an op.
enum class Role : std::uint8_t { other, aten, backward_node, optimizer_step, step };

/// Says what an op's inputs tell of the kind and size of its step.
enum class ShapeRole : std::uint8_t {
  none,
  embedding,
  attention,
  custom_attention,  ///< Its shapes are not known, but its name shows a transformer.
  scores,            ///< It is a softmax, perhaps of attention.
  convolution,
  linear,
  product,
  selection,
  loss,
};

struct Operator {
  Operator(std::string operator_name, std::string operator_schema);

  std::uint64_t name_hash;
  Role role;
  ShapeRole shape_role;
  bool in_place;  ///< It writes to its first input.
  std::string name;
  std::string schema;  ///< It is empty for ranges and backward nodes.
};

/// Holds all that repeats about the start of an op.
struct Call {
  std::shared_ptr<const Operator> op;
  Scope scope = Scope::function;
  bool async = false;                ///< Torch said that it may end anywhere. It holds no ops.
  std::uint32_t forward_thread = 0;  ///< It is torch's number for it, or 0.
  Signature inputs;

  [[nodiscard]] std::size_t weight() const {
    return 1 + (op->name.size() / sizeof(Value)) + inputs.weight();
  }
  /// Such an op can outlast the calls that began it.
  [[nodiscard]] bool may_be_range() const {
    return scope == Scope::user || scope == Scope::unknown;
  }
};

using OperatorPtr = std::shared_ptr<const Operator>;
using CallPtr = std::shared_ptr<const Call>;
using SignaturePtr = std::shared_ptr<const Signature>;

/// Returns a user range with no inputs, for spans that no op stands behind.
CallPtr bare_range(std::string name);
SignaturePtr no_values(Coverage coverage = Coverage::complete);

/// Builds a visitor for `Value::is` from lambdas.
template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace optap::trace
