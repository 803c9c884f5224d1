#include <fmt/format.h>

#include <algorithm>
#include <mutex>
#include <stdexcept>
#include <tuple>
#include <utility>

#include "tools/cli/commands.hpp"
#include "tools/diff/render.hpp"
#include "tools/processor/job/segment_choice.hpp"
#include "tools/terminal/console.hpp"

namespace optap::tools {
namespace {

/// 1 is a failure of optap's own, and 2 a wrong call.
constexpr int kTooSlow = 3;

struct DiffInput {
  std::filesystem::path path;
  Job job;

  /// Runs `work`, and names this input in whatever that throws.
  template <class Work>
  auto named(const Work& work) const {
    try {
      return work();
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(fmt::format("{}: {}", path.string(), error.what()));
    }
  }

  [[nodiscard]] bool has(std::uint32_t rank) const {
    return std::ranges::binary_search(job.ranks, rank, {}, &JobRank::rank);
  }
};

/// A rank that only one input lost could be the slow one.
void note_lost_ranks(const DiffInput& input, const DiffInput& other,
                     std::vector<std::string>& lost) {
  std::vector<std::uint32_t> ranks = input.job.missing;
  std::erase_if(ranks, [&](std::uint32_t rank) { return !other.has(rank); });
  if (ranks.empty()) return;
  lost.push_back(fmt::format("{}: it lacks {}", input.path.string(), ranks_in_words(ranks)));
}

/// Leaves in each job the ranks to compare, in pairs. A limit holds for every rank.
void pair_ranks(const DiffOptions& options, DiffInput& before, DiffInput& after) {
  if (options.rank) {
    for (DiffInput* const input : {&before, &after}) {
      Job& job = input->job;
      job.ranks = {job.ranks[input->named([&] { return job.index_of(*options.rank); })]};
    }
  }
  if (before.job.ranks.size() == 1 && after.job.ranks.size() == 1) return;
  std::erase_if(before.job.ranks, [&](const auto& one) { return !after.has(one.rank); });
  std::erase_if(after.job.ranks, [&](const auto& one) { return !before.has(one.rank); });
  if (after.job.ranks.empty()) throw std::runtime_error("the two inputs have no rank in common");
  if (options.fail_above) return;
  before.job.ranks.resize(1);
  after.job.ranks.resize(1);
}

bool has_kinds(const StepProfile& profile) {
  return !profile.by_class.empty() && profile.by_class.rbegin()->first != trace::StepClass{};
}

/// Compares pairs of ranks on any thread, and keeps in full the pair that fails by the most, or
/// else the first.
class RankComparer {
 public:
  RankComparer(const DiffInput& before, const DiffInput& after, Comparison& comparison)
      : before_(before), after_(after), comparison_(comparison), options_(comparison.options) {}

  void compare_all() {
    const std::size_t count = after_.job.ranks.size();
    std::uint64_t bytes = 0;
    for (const DiffInput* const input : {&before_, &after_}) {
      for (const JobRank& rank : input->job.ranks) bytes += rank.files.bytes;
    }
    Progress progress("reading", bytes);
    comparison_.ranks.resize(count);
    lost_.resize(count);
    const auto compare_one = [&](std::size_t index) { compare(index, progress); };
    if (count == 1) {
      compare_one(0);
    } else {
      for_each_rank(after_.job, compare_one, kMostReaders);
    }
    for (const std::vector<std::string>& causes : lost_)
      comparison_.lost.insert(comparison_.lost.end(), causes.begin(), causes.end());
  }

 private:
  void compare(std::size_t index, Progress& progress) {
    // The history measures the parts in a way of its own, so an input with all its ops uses it too.
    const bool of_whole_run = has_steps_without_ops(before_.job.ranks[index].files) ||
                              has_steps_without_ops(after_.job.ranks[index].files);
    ProfileChoice choice{options_.step_marker, options_.steps, of_whole_run};
    const auto read = [&](const DiffInput& input) {
      return input.named([&] { return read_profile(input.job, index, choice, progress); });
    };
    StepProfile before = read(before_);
    StepProfile after = read(after_);
    // An input without stacks may not show the calls that the other one does.
    for (auto [one, other] : {std::pair(&before, &after), std::pair(&after, &before)}) {
      if (one->source != collector::StepSource::model || other->steps > 0 || options_.steps ||
          why_steps_are_lost(other->losses, {}, 0, {}))
        continue;
      choice = {.ignores_steps = true};
      *one = read(one == &before ? before_ : after_);
    }
    if (before.numbers.empty() && !after.numbers.empty()) refuse_without_steps(before_, before);
    if (after.numbers.empty() && !before.numbers.empty()) refuse_without_steps(after_, after);
    if (options_.fail_above) {
      note_lost_steps(before_, before, after, lost_[index]);
      note_lost_steps(after_, after, before, lost_[index]);
    }
    // Among steps of several classes, the rest is of the one that matters most.
    const std::size_t ranks = comparison_.ranks.size();
    const std::optional<trace::StepClass> common =
        main_common_class(before.by_class, after.by_class);
    std::vector<KindChange> kinds;
    if (common && before.by_class.size() + after.by_class.size() > 2) {
      kinds =
          compare_kinds(before.by_class, after.by_class, kFalseAlarms / static_cast<double>(ranks));
      choice.only = common;
      before = read(before_);
      after = read(after_);
    }
    Changes changes = find_changes(before, after, ranks);
    changes.kinds = std::move(kinds);
    changes.has_like_steps = common || !has_kinds(before) || !has_kinds(after);
    const bool is_too_slow = options_.fail_above && changes.exceed(*options_.fail_above);
    comparison_.ranks[index] = {after.rank, changes.step, is_too_slow};

    const Priority priority(!is_too_slow, is_too_slow ? -changes.step.mean.difference() : 0, index);
    const std::scoped_lock lock(mutex_);
    if (shown_ && *shown_ < priority) return;
    shown_ = priority;
    comparison_.before = std::move(before);
    comparison_.after = std::move(after);
    comparison_.changes = std::move(changes);
  }

  [[noreturn]] void refuse_without_steps(const DiffInput& input, const StepProfile& profile) const {
    const std::optional<std::string> loss = why_steps_are_lost(profile.losses, {}, 0, {});
    const std::string advice = profile.steps > 0 ? "" : "; see --step-marker";
    throw std::runtime_error(fmt::format(
        "{} has no steps{}, and the other input has{}", input.path.string(),
        options_.steps ? " that are whole among those" : "", loss ? ": " + *loss : advice));
  }

  void note_lost_steps(const DiffInput& input, const StepProfile& profile, const StepProfile& other,
                       std::vector<std::string>& lost) const {
    const std::optional<std::string> cause = why_steps_are_lost(
        profile.losses, profile.held_steps(), other.compared_steps(), options_.steps);
    if (cause) lost.push_back(fmt::format("{}: {}", profile.label(input.path), *cause));
  }

  using Priority = std::tuple<bool, double, std::size_t>;  ///< The least is shown.

  const DiffInput& before_;
  const DiffInput& after_;
  Comparison& comparison_;
  const DiffOptions& options_;
  std::vector<std::vector<std::string>> lost_;  ///< By pair.
  std::mutex mutex_;
  std::optional<Priority> shown_;
};

}  // namespace

int diff(const DiffOptions& options) {
  const auto open = [](const std::filesystem::path& path) {
    return DiffInput{path, open_job({.capture = path, .show = show_status, .with_history = true})};
  };
  DiffInput before = open(options.before);
  DiffInput after = open(options.after);
  Comparison comparison{options};
  if (options.fail_above && !options.rank) {
    note_lost_ranks(before, after, comparison.lost);
    note_lost_ranks(after, before, comparison.lost);
  }
  pair_ranks(options, before, after);
  RankComparer(before, after, comparison).compare_all();

  print((options.json ? diff_json : diff_text)(comparison));
  if (comparison.is_too_slow()) {
    say(fmt::format("slower by more than the {}% of --fail-above", options.fail_above.value_or(0)));
    return kTooSlow;
  }
  if (comparison.lost.empty()) return 0;
  throw std::runtime_error(
      fmt::format("--fail-above cannot judge {}. Record it again, or choose with --steps A:B and "
                  "--rank N what both inputs hold whole",
                  comparison.lost.front()));
}

}  // namespace optap::tools
