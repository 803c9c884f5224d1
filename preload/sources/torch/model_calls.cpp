#include "preload/sources/torch/model_calls.hpp"

#include <algorithm>
#include <bit>
#include <ctime>
#include <utility>

#include "formats/wire/step_rule.hpp"
#include "preload/base/errno_guard.hpp"
#include "preload/sources/python/frames.hpp"
#include "preload/sources/python/modules.hpp"
#include "preload/sources/python/pending_calls.hpp"
#include "preload/sources/torch/step_markers.hpp"
#include "preload/transport/connection.hpp"

namespace optap::preload {
namespace {

using wire::CallEdge;

constinit std::atomic<std::uint32_t> losses{0};

// Ops have been seen since then, and the process had run for so long.
constinit std::atomic<std::chrono::nanoseconds> resumed_at{};
constinit std::atomic<std::chrono::nanoseconds> cpu_time_then{};

std::chrono::nanoseconds cpu_time(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

/// Tells whether a thread's first op may follow others of its call that went unseen. It would have
/// come soon then, or after a long op, which takes processor time.
bool may_be_within_call() {
  const std::chrono::nanoseconds waited = wire::monotonic_now() - resumed_at.load();
  return waited < std::chrono::milliseconds(100) ||
         std::min(cpu_time(CLOCK_THREAD_CPUTIME_ID),
                  cpu_time(CLOCK_PROCESS_CPUTIME_ID) - cpu_time_then.load()) > waited / 10;
}

wire::ClockPair read_clocks() {
  return {wire::read_ticks(find_session()->tick_source),
          static_cast<std::uint64_t>(wire::monotonic_now().count())};
}

/// Finds the call that the op is in. A compiled region outside any module is a call of its own.
wire::CallFacts facts_of(std::string_view name, bool is_range, const wire::FunctionMarker* marker,
                         std::uint64_t& regions) {
  wire::CallFacts facts = python::find_call(marker);
  const bool is_compiled = name.starts_with(wire::kCompiledRegionPrefix);
  if (is_compiled && facts.callee == 0 && marker == nullptr)
    facts = {hash_text(0, wire::region_of(name)), ++regions, 0, true};
  facts.is_compiled = is_compiled;
  if (facts.callee != 0 && !facts.is_exact && !is_range) facts.site = hash_text(facts.site, name);
  return facts;
}

}  // namespace

struct ThreadCalls::Context {
  const ThreadCalls& thread;
  std::string_view op_name;

  static std::uint64_t lines() { return python::hash_of_lines(); }
  [[nodiscard]] std::string_view name() const { return op_name; }
  static bool prepares_steps() { return python::is_in_function(wire::prepares_steps); }
  static bool is_part_of(std::uint64_t part, std::uint64_t model) {
    return python::is_part_of_model(part, model);
  }

  [[nodiscard]] std::chrono::duration<double, std::nano> pause() const {
    const wire::ClockPair now = read_clocks();
    const auto since = [&](wire::Ticks ticks) {
      return static_cast<double>(now.ticks.count - std::min(ticks, now.ticks).count);
    };
    return std::chrono::duration<double, std::nano>(
        static_cast<double>(now.other - thread.origin_.other) * since(thread.call_end_) /
        (since(thread.origin_.ticks) + 1));
  }
};

bool needs_calls(bool is_recording) {
  return python::is_readable && std::ranges::any_of(kTallies, [&](const StepTally* tally) {
           const std::string* const marker = tally->marker;
           return counts_calls(*tally) && !names_op(*marker) &&
                  (is_recording || !marker->empty() || are_calls_awaited());
         });
}

void lose_calls() {
  ++losses;
}

void resume_calls() {
  static constinit std::pair<std::uint32_t, std::uint32_t> last{};
  const std::pair now(losses.load(),
                      window_steps.marker != nullptr ? window_steps.round.load() : 0);
  if (std::exchange(last, now) == now) return;
  resumed_at = wire::monotonic_now();
  cpu_time_then = cpu_time(CLOCK_PROCESS_CPUTIME_ID);
  if (losses > 0) python::request(python::PendingCall::look_for_optimizer);
}

[[gnu::hot]] void ThreadCalls::enter(const void* holder, std::string_view name, bool is_range) {
  if (std::exchange(holder_, is_range ? nullptr : holder) == this) return;
  is_in_call_ = false;
  for (std::size_t index = 0; index < kTallies.size(); ++index) {
    if (counts_calls(*kTallies[index])) count(*kTallies[index], counts_[index], name, is_range);
  }
  // Like an operator, such a range hides the calls inside it.
  if (is_range && !counts_[0].marker && wire::names_warm_up(name)) holder_ = holder;
}

[[gnu::hot]] void ThreadCalls::count(StepTally& tally, Count& count, std::string_view name,
                                     bool is_range) {
  const bool is_fresh = !count.rule || count.round != tally.round || count.losses != losses;
  if (is_fresh) [[unlikely]] {
    const ErrnoGuard keep_errno;
    const std::string* const marker = tally.marker;
    if (marker == nullptr) return;
    count = {wire::CallRule(!marker->empty()), std::nullopt, tally.round, losses};
    if (!marker->empty()) count.marker.emplace(*marker);
    origin_ = read_clocks();
    python::add_exit_hook();
  }
  const wire::FunctionMarker* const named = count.marker ? &*count.marker : nullptr;
  const wire::CallFacts facts = facts_of(name, is_range, named, regions_);
  std::optional<CallEdge> edge = count.rule->add(facts, Context{*this, name});
  is_in_call_ |= count.rule->is_in_call();
  if (!edge) [[likely]] {
    return;
  }

  const ErrnoGuard keep_errno;
  std::uint64_t step = 0;
  if (edge == CallEdge::begins_step && !count.marker &&
      (tally.begun < 8 || std::has_single_bit(tally.begun.load())))
    python::request(python::PendingCall::look_for_optimizer);
  const bool has_missed_calls = count.losses > 0 || &tally == &window_steps;
  if (edge == CallEdge::begins_step && is_fresh && has_missed_calls && may_be_within_call())
    edge = CallEdge::begins_partial_step;
  if (edge == CallEdge::begins_step) step = tally.begun++;
  // Step 0 would be taken for the warm-up, and no window opens as it begins.
  if (edge == CallEdge::begins_step && step == 0 && has_missed_calls) {
    emit_call(tally, {static_cast<std::uint64_t>(CallEdge::begins_partial_step)});
    step = tally.begun++;
  }
  if (step > 0) end_step(tally, step, StepEnd::now);
  emit_call(tally, {static_cast<std::uint64_t>(*edge), step, facts.callee});
}

void ThreadCalls::leave_operator() {
  holder_ = nullptr;
  if (is_in_call_) call_end_ = wire::read_ticks(find_session()->tick_source);
}

}  // namespace optap::preload
