#include "preload/sources/torch/step_markers.hpp"

#include "preload/session/session_state.hpp"
#include "preload/sources/python/frames.hpp"
#include "preload/transport/thread_ring.hpp"

namespace optap::preload {
namespace {

/// The optimizer that began the newest step, on any thread.
constinit std::atomic<std::uint64_t> leading_optimizer{0};

/// `torch.compile` leaves out the range around an optimizer's step. The graph breaks in torch's
/// wrapper of the step, which then enters the compiled rest.
bool is_optimizer_step(std::string_view name) {
  return name.starts_with(wire::kOptimizerStepPrefix) ||
         (name.starts_with(wire::kCompiledRegionPrefix) &&
          python::is_running_file("torch/optim/optimizer.py"));
}

/// The instance for "Optimizer.step#CLASS.step", or 0.
std::uint64_t optimizer_of(std::string_view name) {
  if (!name.starts_with(wire::kOptimizerStepPrefix)) return 0;
  name.remove_prefix(wire::kOptimizerStepPrefix.size());
  name.remove_suffix(name.size() - std::min(name.size(), name.find('.')));
  return reinterpret_cast<std::uintptr_t>(python::nearest_instance(name));
}

}  // namespace

bool names_op(std::string_view marker) {
  const std::size_t digits = marker.size() - (marker.find_last_not_of("0123456789") + 1);
  marker.remove_suffix(digits);
  return marker.find("::") != std::string_view::npos ||
         (digits > 0 && marker.ends_with("Backward"));
}

Counting counting_needed() {
  Counting needed = Counting::off;
  for (const StepTally* const tally : kTallies) {
    const std::string* const marker = tally->marker;
    if (marker == nullptr) continue;
    // An attach has missed whatever was compiled before it.
    if (marker->empty() &&
        (has_compiled_optimizer || find_session()->starter == wire::Starter::attacher))
      needed = std::max(needed, Counting::regions);
    needed = std::max(needed, names_op(*marker) ? Counting::ops : Counting::ranges);
  }
  return needed;
}

StepRole ThreadSteps::enter(std::string_view name, bool is_range, bool is_written) {
  StepRole role{.is_range = is_range};
  if (name.starts_with(wire::kLoaderPrefix)) batch_site_ = python::hash_of_lines();
  const bool is_update = marks_update(name);
  for (std::size_t index = 0; index < counts_.size(); ++index) {
    StepTally& tally = *kTallies[index];
    const std::string* const marker = tally.marker;
    if (marker == nullptr) continue;
    Count& count = counts_[index];
    if (count.round != tally.round) count = {.round = tally.round};
    std::optional<StepCounter>& counter = count.counter;
    if (marker->empty() ? !is_update : name != *marker) {
      if (is_range && counter) counter->enter_range();
      continue;
    }
    role.marks |= 1U << index;
    if (counter && counter->is_in_marker()) {
      counter->enter_inner_marker();
      continue;
    }
    const wire::StepMarker verdict =
        marker->empty() ? enter_update(name, tally, counter) : enter_named(tally, counter);
    if (is_written && &tally == &recorded_tally() && recording() != nullptr) emit_metadata(verdict);
    awaits_pass_ = false;
    if (verdict.step > 0) end_step(tally, verdict.step, StepEnd::past);
  }
  return role;
}

wire::StepMarker ThreadSteps::enter_update(std::string_view name, const StepTally& tally,
                                           std::optional<StepCounter>& counter) {
  expect_optimizer();
  const wire::MarkerFacts facts = facts_of_optimizer(name);
  // A thread that takes the loop over counts on from where the last one stopped.
  const bool takes_over = counter && facts.optimizer != 0 && tally.ended > counter->ended() &&
                          facts.optimizer == leading_optimizer;
  if (!counter || takes_over) counter.emplace(tally.ended, false);
  const wire::StepMarker verdict = counter->enter_marker(facts);
  if (facts.optimizer != 0 && verdict.step >= tally.ended && counter->is_in_first_update())
    leading_optimizer = facts.optimizer;
  return verdict;
}

// All threads share the numbers.
wire::StepMarker ThreadSteps::enter_named(StepTally& tally, std::optional<StepCounter>& counter) {
  expect_named_op(tally);
  const std::uint64_t number = tally.begun++;
  if (!counter || counter->next_step() != number) counter.emplace(number, true);
  return counter->enter_marker({.optimizer = 1});
}

void ThreadSteps::leave(StepRole role) {
  for (std::size_t index = 0; index < counts_.size(); ++index) {
    StepTally& tally = *kTallies[index];
    Count& count = counts_[index];
    const std::string* const marker = tally.marker;
    if (marker == nullptr || count.round != tally.round || !count.counter) continue;
    StepCounter& counter = *count.counter;
    const bool is_marker = (role.marks >> index & 1U) != 0;
    if (!is_marker && !role.is_range) continue;
    if (const auto end = is_marker ? counter.leave_marker() : counter.leave_range())
      end_step(tally, counter.ended(), *end);
    // A closure's pass comes before no other optimizer, but is all that tells of an unknown one.
    if (is_marker && marker->empty() && knows_optimizer_) sequence_at_marker_ = sequence();
    if (&tally == &job_steps && &tally == &recorded_tally())
      awaits_pass_ = counter.awaits_pass() && is_transition_due(counter.ended());
  }
}

void ThreadSteps::close_if_pass_begins(ValuesView inputs, const Layout& layout) {
  if (backward_pass() >= 0) return;
  bool begins = sequence() != sequence_at_marker_;
  for (std::size_t index = 0; index < inputs.size() && api_.requires_grad != nullptr; ++index) {
    const ValueView value = inputs[index];
    begins |= value.head(layout.tags) == wire::value_head(wire::ValueKind::tensor) &&
              api_.requires_grad(value.tensor(layout.tensor).address());
  }
  if (!begins) return;
  awaits_pass_ = false;
  const Count& count = counts_[0];
  if (count.counter && count.round == job_steps.round)
    end_step(job_steps, count.counter->ended(), StepEnd::past);
}

// `GradScaler` has skipped an update if a pass, but no optimizer, has come since its last call.
bool ThreadSteps::marks_update(std::string_view name) {
  if (name == wire::kScalerUpdate)
    return !std::exchange(has_stepped_, false) && sequence() > sequence_at_marker_;
  const bool is_step = is_optimizer_step(name);
  has_stepped_ |= is_step;
  return is_step;
}

wire::MarkerFacts ThreadSteps::facts_of_optimizer(std::string_view name) {
  const std::int32_t pass = backward_pass();
  const bool is_new_pass = std::exchange(pass_at_marker_, pass) != pass;
  const std::uint64_t now = sequence();
  const std::uint64_t nodes = now - std::exchange(sequence_at_marker_, now);
  const std::uint64_t optimizer = optimizer_of(name);
  knows_optimizer_ = optimizer != 0;
  // A region's name changes whenever it is compiled again.
  if (name.starts_with(wire::kCompiledRegionPrefix)) name = wire::kCompiledRegionPrefix;
  return {.optimizer = optimizer,
          .site = hash_text(python::hash_of_lines(), name),
          .pass_size = pass >= 0 ? std::uint64_t{is_new_pass} : nodes,
          .batch_site = std::exchange(batch_site_, 0),
          .in_backward = pass >= 0,
          .is_skipped = name == wire::kScalerUpdate};
}

std::uint64_t ThreadSteps::sequence() const {
  return api_.sequence_number != nullptr ? api_.sequence_number() : 0;
}

std::int32_t ThreadSteps::backward_pass() const {
  return api_.graph_task != nullptr ? api_.graph_task() : -1;
}

}  // namespace optap::preload
