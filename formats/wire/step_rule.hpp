/// The rule that groups markers into steps. docs/reference/steps.md states it for users.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <tuple>
#include <utility>

namespace optap::wire {

inline constexpr std::string_view kOptimizerStepPrefix = "Optimizer.step#";
inline constexpr std::string_view kLoaderPrefix = "enumerate(DataLoader)#";
inline constexpr std::string_view kScalerUpdate = "aten::_amp_update_scale_";
inline constexpr std::string_view kCompiledRegionPrefix = "Torch-Compiled Region";

/// What is known of a marker as it begins.
struct MarkerFacts {
  std::uint64_t optimizer = 0;   ///< Tells instances apart, or is 0 if that is not known.
  std::uint64_t site = 0;        ///< A hash of its name and of the lines that called it.
  std::uint64_t pass_size = 0;   ///< The autograd nodes since the marker before it.
  std::uint64_t batch_site = 0;  ///< Where a DataLoader was last asked since then, or 0.
  bool in_backward = false;
  bool is_skipped = false;  ///< It stands for an update that `GradScaler` left out.
};

/// The rule's verdict on a marker. As a note, it describes the op that has just begun.
struct StepMarker {
  static constexpr bool kLasting = false;
  std::uint64_t step = 0;
  /// 1 for the first marker of an update, which is a run of markers with no pass between them.
  std::uint64_t begins_update = 0;
  /// 1 if the update of the marker before has turned out to be a step of its own.
  std::uint64_t splits = 0;

  static auto members(auto& note) { return std::tie(note.step, note.begins_update, note.splits); }
};

/// Numbers the markers of one thread by the turn of the job's loop that each is in.
///
/// The job runs it as its markers come, to open windows and to store each verdict. A reader runs it
/// on markers that have no stored verdict. It never allocates, and is not thread-safe.
class StepRule {
 public:
  explicit StepRule(std::uint64_t first_step = 0) : step_(first_step) {}

  StepMarker add(const MarkerFacts& marker) {
    const bool is_first = turn_.updates == 0;
    const bool has_pass = marker.pass_size > 0;
    has_passes_ |= has_pass;
    // The optimizer of a skipped update is unknown, so only the count of updates can place it.
    const bool is_full = (marker.is_skipped || turn_.has_skip) && turn_.updates >= updates_before_;
    const bool repeats = !marker.is_skipped && is_repeat(marker);
    // If the loop picks among optimizers, the unequal passes before were those of two turns.
    const bool was_expert = turn_.is_doubtful && !marker.is_skipped && !restarts_turn(marker) &&
                            (!has_pass || turn_.sites.has(marker.site));
    picks_optimizers_ |= was_expert;
    const bool turns = !is_first && (repeats || is_full || (has_pass && has_come_round(marker)));
    const bool joins_update = !is_first && !turns && !has_pass;
    const bool splits = was_expert || (repeats && has_taken_over(marker));
    picks_optimizers_ |= joins_update;

    step_ += (splits ? 1 : 0) + (turns ? 1 : 0);
    if (turns || splits) updates_before_ = std::exchange(turn_, {}).updates;
    if (!joins_update || splits) begin_update(marker);
    remember(marker);
    return {.step = step_, .begins_update = joins_update ? 0U : 1U, .splits = splits ? 1U : 0U};
  }

  /// How many the current turn has had so far.
  [[nodiscard]] std::size_t updates() const { return turn_.updates; }

  /// What stands for the marker's optimizer.
  static std::uint64_t identity_of(const MarkerFacts& marker) {
    return marker.optimizer != 0 ? marker.optimizer : marker.site;
  }

 private:
  /// Keeps the first few values only. Those are the ones that a next turn starts with.
  struct FewValues {
    [[nodiscard]] bool has(std::uint64_t value) const { return index_of(value) < size; }
    [[nodiscard]] std::size_t index_of(std::uint64_t value) const {
      return static_cast<std::size_t>(std::find(values.data(), values.data() + size, value) -
                                      values.data());
    }
    void add(std::uint64_t value) {
      if (size < values.size() && !has(value)) values[size++] = value;
    }

    std::array<std::uint64_t, 16> values{};
    std::size_t size = 0;
  };

  struct Turn {
    FewValues optimizers;
    FewValues sites;
    FewValues pass_sizes;
    std::uint64_t batch_site = 0;  ///< Of its first update.
    std::size_t updates = 0;
    std::size_t optimizers_before_update = 0;
    bool is_doubtful = false;  ///< Its last update came from a line that it had already run.
    bool has_skip = false;
  };

  /// Whether its optimizer has already stepped in this turn.
  [[nodiscard]] bool is_repeat(const MarkerFacts& marker) const {
    // One line may step many optimizers after one pass, and unknown ones all look alike.
    const bool may_be_another = marker.optimizer == 0 && marker.pass_size == 0 && has_passes_;
    return !may_be_another && turn_.optimizers.has(identity_of(marker));
  }

  [[nodiscard]] bool restarts_turn(const MarkerFacts& marker) const {
    return marker.pass_size > 0 && turn_.optimizers.values[0] == identity_of(marker) &&
           (marker.optimizer != 0 || turn_.pass_sizes.values[0] == marker.pass_size);
  }

  /// Whether the loop is back at its start, although another optimizer steps after this pass.
  [[nodiscard]] bool has_come_round(const MarkerFacts& marker) const {
    if (turn_.batch_site != 0 && marker.batch_site == 0) return false;
    if (turn_.batch_site != 0 && marker.batch_site == turn_.batch_site) return true;
    // A checkpoint runs a pass inside the backward pass, with the same lines for every block.
    if (marker.in_backward) return turn_.sites.index_of(marker.site) == 0;
    // One line that trains two unlike models in turn, as for a GAN, is a loop inside the step.
    return turn_.sites.has(marker.site) &&
           (picks_optimizers_ || turn_.pass_sizes.has(marker.pass_size));
  }

  /// Whether the optimizer that repeats has replaced one that used to have each turn to itself.
  [[nodiscard]] bool has_taken_over(const MarkerFacts& marker) const {
    return turn_.updates == 2 && updates_before_ == 1 &&
           turn_.optimizers.index_of(identity_of(marker)) >= turn_.optimizers_before_update;
  }

  void begin_update(const MarkerFacts& marker) {
    if (turn_.updates++ == 0) turn_.batch_site = marker.batch_site;
    turn_.optimizers_before_update = turn_.optimizers.size;
    turn_.is_doubtful =
        turn_.batch_site == 0 && !marker.in_backward && turn_.sites.has(marker.site);
    turn_.pass_sizes.add(marker.pass_size);
  }

  void remember(const MarkerFacts& marker) {
    turn_.has_skip |= marker.is_skipped;
    if (marker.is_skipped) return;
    turn_.optimizers.add(identity_of(marker));
    turn_.sites.add(marker.site);
  }

  Turn turn_;
  std::uint64_t step_;
  std::size_t updates_before_ = 0;  ///< In the turn before this one.
  bool has_passes_ = false;
  /// The loop has shown that it does not train the same two models in every turn.
  bool picks_optimizers_ = false;
};

}  // namespace optap::wire
