/// The rule that groups calls of models into steps. docs/reference/steps.md states it for users.
#pragma once

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

namespace optap::wire {

/// Says what changes with an op. Captures store these numbers.
enum class CallEdge : std::uint8_t {
  begins_step,
  joins_step,  ///< A further call of the same step begins, as a decoder's after its encoder's.
  leaves_call,
  begins_partial_step,  ///< It may have begun before anyone looked, and gets no number.
  withdraws,            ///< The job has an optimizer or the named op, so its calls are no steps.
};

/// The rule's verdict on the op that its thread begins next.
struct ModelCall {
  static constexpr bool kLasting = false;
  // These are bits of `serves`. They differ only in a window that has a marker of its own.
  static constexpr std::uint64_t kHistory = 1, kCapture = 2;

  std::uint64_t edge = 0;
  std::uint64_t step = 0;
  std::uint64_t model = 0;  ///< It tells apart what is called.
  std::uint64_t serves = kHistory | kCapture;

  [[nodiscard]] bool is(CallEdge which) const { return edge == static_cast<std::uint64_t>(which); }
  static auto members(auto& self) {
    return std::tie(self.edge, self.step, self.model, self.serves);
  }
};

/// Holds a `--step-marker` as the name of a function: `f`, `Class.f`, `module.f` or `file.py:f`.
struct FunctionMarker {
  explicit FunctionMarker(std::string_view marker)
      : whole(marker), name(marker.substr(marker.find_last_of(".:") + 1)) {
    std::string_view owner = marker.substr(0, std::max(whole.size() - name.size(), 1UL) - 1);
    if (owner.ends_with(".py")) owner.remove_suffix(3);
    owner.remove_prefix(owner.find_last_of("./") + 1);
    if (!owner.empty()) file.append(owner).append(".py");
    may_name_class = !owner.empty() && (owner[0] < 'a' || owner[0] > 'z');
  }

  std::string whole;
  std::string name;
  std::string file;  ///< The path ends so, unless this is empty or a class is meant.
  bool may_name_class = false;
};

/// Tells whether a function or a range says of itself that it only warms a model up.
inline bool names_warm_up(std::string_view name) {
  name.remove_prefix(std::min(name.find_first_not_of('_'), name.size()));
  for (const std::string_view word : {"warmup", "warm_up", "warm-up", "dummy_run"}) {
    if (name.starts_with(word)) return name.find("_and_") == std::string_view::npos;
  }
  return name == "profile_run" || name == "compile_or_warm_up_model";
}

/// Tells whether the modules that this function calls run for a warm-up, a dataset or the compiler.
inline bool prepares_steps(std::string_view function) {
  return names_warm_up(function) || function == "__getitem__" || function == "_next_data" ||
         function == "_worker_loop" || function == "compile_inner";
}

/// Tells whether the op picks from scores, as in the sampling of a token.
inline bool selects(std::string_view op) {
  return op == "aten::argmax" || op == "aten::multinomial" || op == "aten::topk";
}

/// Returns the part of a compiled region's name that stays when it is compiled again.
inline std::string_view region_of(std::string_view name) {
  return name.substr(0, name.find('/'));
}

/// A call of another module that comes so long after the one before is no part of its step.
inline constexpr std::chrono::milliseconds kPauseBetweenCalls{5};
/// A model may take this long to start after a part of it was called directly.
inline constexpr std::chrono::seconds kPauseWithinModel{1};

/// What is known of an op that has no operator around it.
struct CallFacts {
  /// It stands for the outermost module or compiled region, or for what the marker names. It is 0
  /// outside those.
  std::uint64_t callee = 0;
  std::uint64_t call = 0;  ///< It stays the same throughout one call.
  /// It is equal for equal ops that the same functions run. A range's name may hold an id, so all
  /// ranges count as equal.
  std::uint64_t site = 0;
  bool is_exact = false;   ///< No two calls share `call`, and `site` is not needed.
  bool is_nested = false;  ///< It is in a further module.
  bool is_compiled = false;
  // Only the job knows these two, and only of a named function.
  std::uint64_t position = 0;  ///< It rises along the function's code.
  /// Each of its first variables has two bits: the lower that it has a value, and the higher that
  /// this is not the number 0. A turn of a loop sets further bits.
  std::uint64_t variables = 0;
};

/// Finds where the calls of one thread begin, and which of them begin a step.
///
/// The job runs it on its Python frames, to open windows and to store each verdict. A reader runs
/// it on stacks where there are no verdicts. Either passes a `Context` for what is costly to know:
///
///     lines()            a hash of the lines that the op's frames are at
///     name()             the op's name
///     prepares_steps()   whether that holds for one of the calling functions
///     pause()            the time since the last op of a call ended
///     is_part_of(a, b)   whether the callee `a` is a module inside `b`
///
/// It allocates only for a callee that is new to it, and is not thread-safe.
class CallRule {
 public:
  /// Every call of what the user has named begins a step.
  explicit CallRule(bool is_named) : is_named_(is_named) {}

  /// Tells whether the latest op was in one of a step's main calls.
  [[nodiscard]] bool is_in_call() const { return role_ == Role::main; }

  template <class Context>
  std::optional<CallEdge> add(const CallFacts& op, const Context& context) {
    std::optional<CallEdge> edge;
    if (op.callee != first_.callee || (op.callee != 0 && starts_again(op, context)))
      edge = change_call(op, context);
    position_ = op.position;
    variables_ = op.variables;
    if (role_ == Role::main || role_ == Role::minor) {
      Callee& callee = callees_[current_];
      callee.ops += op.is_compiled ? kOpsOfRegion : 1;
      callee.is_nested |= op.is_nested || op.is_compiled;
    }
    if (role_ != Role::main && step_ != 0 && !has_sampled_) has_sampled_ = selects(context.name());
    return edge;
  }

 private:
  /// A compiled region stands for a model's worth of ops.
  static constexpr std::uint64_t kOpsOfRegion = 1000;
  static constexpr std::size_t kMostCallees = 256;

  enum class Role : std::uint8_t { outside, main, minor };

  struct Callee {
    std::uint64_t id = 0;
    std::uint64_t step = 0;  ///< It was last called in this one.
    std::uint64_t ops = 0;   ///< This and the next are of that call.
    bool is_nested = false;
  };

  // Where calls cannot be told apart, the return of the first op shows a new one.
  template <class Context>
  bool starts_again(const CallFacts& op, const Context& context) {
    if (op.call != first_.call) return true;
    if (op.is_exact) return false;
    if (op.position < position_ && has_lost_most_variables(op)) return true;
    const bool has_looped =
        op.variables != first_.variables && (op.variables & first_.variables) == first_.variables;
    const bool is_first = op.site == first_.site && !has_looped && context.lines() == first_lines_;
    if (!is_first) with_further_ops_ = op.callee;
    // One op twice in a row is a loop, if a call is known to have others.
    const bool follows_other = std::exchange(is_past_first_, !is_first);
    return is_first && (follows_other || with_further_ops_ != op.callee);
  }

  /// That shows a new call whose first op is another. A loop may delete a few variables.
  [[nodiscard]] bool has_lost_most_variables(const CallFacts& op) const {
    const std::uint64_t had = variables_ & 0x5555'5555'5555'5555;
    return 2 * std::popcount(had & ~op.variables) > std::popcount(had);
  }

  template <class Context>
  std::optional<CallEdge> change_call(const CallFacts& op, const Context& context) {
    const bool was_in_call = is_in_call();
    if (was_in_call) heaviest_ = std::max(heaviest_, callees_[current_].ops);
    first_ = op;
    is_past_first_ = false;
    role_ = Role::outside;
    if (op.callee != 0 && !op.is_exact) first_lines_ = context.lines();
    if (op.callee != 0 && (is_named_ || !context.prepares_steps())) {
      if (const std::optional<CallEdge> edge = begin_call(op.callee, context)) return edge;
    }
    return was_in_call ? std::optional(CallEdge::leaves_call) : std::nullopt;
  }

  /// Returns nothing for a minor module, such as a loss or a sampler.
  template <class Context>
  std::optional<CallEdge> begin_call(std::uint64_t id, const Context& context) {
    Callee& callee = find_or_add(id);
    const Callee before = std::exchange(callee, {id, step_});
    const auto follows_pause = [&] {
      return context.pause() >
             (context.is_part_of(latest_, id) ? kPauseWithinModel : kPauseBetweenCalls);
    };
    const bool is_known = before.ops > 0;
    const bool is_light = is_known && before.ops * (before.is_nested ? 8 : 2) < heaviest_;
    if (!is_named_ && is_light && (!before.is_nested || !follows_pause())) {
      role_ = Role::minor;
      return std::nullopt;
    }
    const bool begins = is_named_ || step_ == 0 ||
                        (is_known && (before.step == step_ || has_sampled_)) || follows_pause();
    role_ = Role::main;
    latest_ = id;
    if (!begins) return CallEdge::joins_step;
    callee.step = ++step_;
    opener_ = id;
    heaviest_ = 0;
    has_sampled_ = false;
    return CallEdge::begins_step;
  }

  Callee& find_or_add(std::uint64_t id) {
    auto found = std::ranges::find(callees_, id, &Callee::id);
    if (found == callees_.end()) {
      if (callees_.size() == kMostCallees)
        std::erase_if(callees_, [this](const Callee& one) { return one.id != opener_; });
      found = callees_.insert(callees_.end(), {id});
    }
    current_ = static_cast<std::size_t>(found - callees_.begin());
    return *found;
  }

  bool is_named_;
  Role role_ = Role::outside;
  CallFacts first_;  ///< This is the first op of the present call.
  std::uint64_t first_lines_ = 0;
  std::uint64_t position_ = 0;  ///< This and the next are of the latest op.
  std::uint64_t variables_ = 0;
  bool is_past_first_ = false;
  std::uint64_t with_further_ops_ = 0;  ///< This callee has run other ops than its first.
  std::vector<Callee> callees_;
  std::size_t current_ = 0;
  // The rest is of the present step.
  std::uint64_t step_ = 0;  ///< It counts from 1.
  std::uint64_t opener_ = 0;
  std::uint64_t latest_ = 0;    ///< This is the callee of its latest main call.
  std::uint64_t heaviest_ = 0;  ///< The longest of its calls had so many ops.
  bool has_sampled_ = false;
};

}  // namespace optap::wire
