/// Says what kind of work a step does and how much, live and offline alike.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <string_view>

namespace optap::trace {

/// Captures store these numbers.
enum class StepKind : std::uint8_t { unknown, train, eval, prefill, decode, mixed, forward };
inline constexpr std::array<std::string_view, 7> kStepKinds{"",       "train", "eval",   "prefill",
                                                            "decode", "mixed", "forward"};

inline std::string_view name_of(StepKind kind) {
  return kStepKinds[static_cast<std::size_t>(kind)];
}

/// Steps of one class do about the same work, so only those are compared with each other.
struct StepClass {
  StepKind kind = StepKind::unknown;
  std::uint8_t size = 0;    ///< It rises with the work, and is 0 if that is not known.
  std::uint16_t model = 0;  ///< It tells apart the models of one process. The history lacks it.

  auto operator<=>(const StepClass&) const = default;
};

/// A count is 0 where the shapes do not tell it.
struct StepForm {
  StepKind kind = StepKind::unknown;
  std::uint8_t size = 0;
  std::uint16_t model = 0;
  std::uint32_t tokens = 0;
  std::uint32_t batch = 0;
  std::uint32_t generated = 0;  ///< So many new tokens came of it.

  /// In training, a step that has grown is a finding, so all such steps are of one class.
  [[nodiscard]] StepClass step_class() const {
    return kind == StepKind::train ? StepClass{kind} : StepClass{kind, size, model};
  }
  [[nodiscard]] bool generates() const {
    return kind == StepKind::prefill || kind == StepKind::decode || kind == StepKind::mixed;
  }
};

}  // namespace optap::trace
