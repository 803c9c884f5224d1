/// Where an event came from. A stack is its innermost frame, whatever the source of each frame.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "formats/wire/frames_and_allocations.hpp"
#include "formats/wire/metadata_records.hpp"

namespace optap::trace {

using wire::FrameKind;

/// What a frame says of itself.
struct FrameContent : wire::FrameNumbers {
  std::string function;  ///< Empty for a native frame with no symbol.
  std::string file;      ///< Empty for a native frame with no debug information.
  std::string object;    ///< The path of a native frame's program or library.
  std::string detail;    ///< The class of its module, or the build id of its object.

  bool operator==(const FrameContent&) const = default;
};

struct Frame;
/// Null for the empty stack.
using Stack = std::shared_ptr<const Frame>;

struct Frame : FrameContent {
  Frame(Stack outer_frames, FrameContent content);

  Stack outer;
  std::uint32_t depth;  ///< 1 for an outermost frame.
  /// Equal for frames that run one function, called from the same lines.
  std::uint64_t call_hash;
  /// Equal for those that are at one line of it, too.
  std::uint64_t hash;
  const Frame* module_frame;  ///< The innermost that calls a module, which may be this one.

  /// Its function, or what stands in for that.
  [[nodiscard]] std::string name() const;
  /// "file:line", or as much of that as is known.
  [[nodiscard]] std::string place() const;
};

inline const Stack kNoStack;

inline std::uint32_t depth_of(const Stack& stack) {
  return stack ? stack->depth : 0;
}

/// The outermost `depth` frames.
const Stack& outermost(const Stack& stack, std::uint32_t depth);

/// How many calls the two have in common, from the outside in.
std::uint32_t shared_depth(const Stack& one, const Stack& other);

/// Why an op, a launch or an allocation happened.
struct Cause {
  Stack stack;    ///< The thread's own at that moment.
  Stack forward;  ///< In a backward pass, that of the forward op which it goes back to.
  bool backward = false;

  /// The stack to charge it to.
  [[nodiscard]] const Stack& blamed() const { return forward ? forward : stack; }
};

/// An instance of nn.Module.
struct Module {
  std::uint32_t number = 0;
  std::string class_name;
  std::string model;  ///< The outermost module, as "Class_N". Empty if that is not known.
  std::string path;   ///< In that model.

  /// "encoder.layers.3", or for a model its name, or else "Class#NUMBER".
  [[nodiscard]] std::string label() const;
};

/// What must be known of a process to read its stacks.
class SourceMap {
 public:
  void add(const wire::MetadataRecord& note);

  /// `frame` must call one.
  [[nodiscard]] Module module_of(const Frame& frame) const;

  /// The innermost frame of the user's own code, or else the nearest thing to one. Null only for a
  /// stack with no frame that has a place.
  [[nodiscard]] const Frame* own_line(const Stack& stack) const;
  /// The innermost frame in an installed package other than torch that the user's own line called.
  [[nodiscard]] const Frame* library_line(const Stack& stack) const;

 private:
  [[nodiscard]] int ownership(const Frame& frame) const;

  std::map<std::uint64_t, wire::ModuleName> names_;
  std::string torch_folder_;
};

}  // namespace optap::trace
