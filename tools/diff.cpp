#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "tools/commands.hpp"
#include "tools/console.hpp"
#include "tools/diff/render.hpp"

namespace optap::tools {
namespace {

/// 1 is a failure of optap's own, and 2 a wrong call.
constexpr int kTooSlow = 3;

using RankPair = std::pair<std::uint32_t, std::uint32_t>;

RankPair ranks_to_compare(const collector::Job& one, const collector::Job& other) {
  if (one.ranks.size() == 1 && other.ranks.size() == 1)
    return {one.ranks[0].rank, other.ranks[0].rank};
  const auto shared = std::ranges::find_first_of(
      one.ranks, other.ranks, {}, &collector::JobRank::rank, &collector::JobRank::rank);
  if (shared == one.ranks.end()) throw std::runtime_error("the two inputs have no rank in common");
  return {shared->rank, shared->rank};
}

}  // namespace

int diff(const DiffOptions& options) {
  const collector::Job before =
      collector::open_job({.capture = options.before, .show = show_status});
  const collector::Job after = collector::open_job({.capture = options.after, .show = show_status});
  const RankPair ranks =
      options.rank ? RankPair(*options.rank, *options.rank) : ranks_to_compare(before, after);

  const auto read = [&](const collector::Job& job, std::uint32_t rank,
                        const std::filesystem::path& input) {
    try {
      return read_profile(job, rank, options.step_marker, options.steps);
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(fmt::format("{}: {}", input.string(), error.what()));
    }
  };
  Comparison comparison{options, read(before, ranks.first, options.before),
                        read(after, ranks.second, options.after)};
  if ((comparison.before.steps == 0) != (comparison.after.steps == 0)) {
    throw std::runtime_error(
        fmt::format("{} has no steps, and the other input has; see --step-marker",
                    (comparison.before.steps == 0 ? options.before : options.after).string()));
  }

  comparison.changes = find_changes(comparison.before, comparison.after);
  print((options.json ? diff_json : diff_text)(comparison));
  if (!comparison.fails()) return 0;
  say(fmt::format("slower by more than the {}% of --fail-above", options.fail_above.value_or(0)));
  return kTooSlow;
}

}  // namespace optap::tools
