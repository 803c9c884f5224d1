#include "tools/summary/collective_summary.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "formats/base/units.hpp"
#include "formats/trace/rank_json.hpp"

namespace optap::tools {
namespace {

using text::duration;
using text::JsonObject;

constexpr std::size_t kShownHangs = 4;
constexpr std::size_t kShownStates = 4;
constexpr std::size_t kShownFrames = 12;

std::string collective_text(const CollectiveName& name) {
  return fmt::format("{} #{} of group {}", name_of(name.kind), name.sequence,
                     shortened(name.group));
}

std::string last_state_text(const RankLastState& last_state) {
  if (last_state.op.empty()) return "before any op";
  std::string words = (last_state.is_in_op ? "in " : "after ") + shortened(last_state.op);
  if (!last_state.around.empty()) words += ", inside " + shortened(last_state.around.back());
  return words;
}

// Many ranks may be absent, but seldom in many places.
void add_last_states(TextPage& page, const Hang& hang, const CollectiveReport& report,
                     std::set<std::uint32_t>& shown) {
  std::vector<std::pair<const RankLastState*, std::vector<std::uint32_t>>> states;
  for (const std::uint32_t rank : hang.absent) {
    if (!shown.insert(rank).second) continue;
    const RankLastState& last_state = report.last_states.at(rank);
    auto same = std::ranges::find_if(states, [&](const auto& state) {
      const RankLastState& other = *state.first;
      return other.op == last_state.op && other.is_in_op == last_state.is_in_op &&
             other.stack == last_state.stack;
    });
    if (same == states.end()) same = states.insert(same, {&last_state, {}});
    same->second.push_back(rank);
  }
  for (const auto& [last_state, ranks] :
       std::span(states).first(std::min(states.size(), kShownStates))) {
    page.field(
        "", fmt::format("{}, last seen {}", ranks_in_words(ranks), last_state_text(*last_state)));
    const std::span stack(last_state->stack);
    for (const std::string& frame : stack.first(std::min(stack.size(), kShownFrames)))
      page.field("", "  " + frame);
    if (stack.size() > kShownFrames) page.field("", "  ... (--json)");
  }
  if (states.size() > kShownStates) page.field("", "and others elsewhere (--json)");
}

void add_hangs(TextPage& page, const CollectiveReport& report) {
  const std::span hangs(report.hangs);
  std::set<std::uint32_t> shown;
  for (const Hang& hang : hangs.first(std::min(hangs.size(), kShownHangs))) {
    page.field("Hang", fmt::format("{} waited {} or more in {}, which {} {} not entered",
                                   ranks_in_words(hang.entered), duration(hang.waited),
                                   collective_text(hang.name), ranks_in_words(hang.absent),
                                   hang.absent.size() > 1 ? "have" : "has"));
    if (!hang.unknown.empty())
      page.field("", fmt::format("the capture does not show whether {} entered it",
                                 ranks_in_words(hang.unknown)));
    add_last_states(page, hang, report, shown);
  }
  if (hangs.size() > kShownHangs)
    page.field("", fmt::format("and {} (--json)",
                               text::counted(hangs.size() - kShownHangs, "later hang")));
  if (const auto& mismatch = report.mismatch) {
    std::vector<std::string> calls;
    calls.reserve(mismatch->ranks.size());
    for (const auto& [kind, ranks] : mismatch->ranks)
      calls.push_back(fmt::format("{} on {}", name_of(kind), ranks_in_words(ranks)));
    page.field("Mismatch",
               fmt::format("#{} of group {} is {}", mismatch->name.sequence,
                           shortened(mismatch->name.group), fmt::join(calls, ", but ")));
  }
}

void add_waits(TextPage& page, const StragglerReport& waits) {
  if (waits.matched == 0) return;
  page.field("Matched", text::counted(waits.matched, "collective") + " across ranks");
  if (const auto& rank = waits.straggler) {
    page.field("Waits", fmt::format("the straggler is rank {}, the last to begin {} of {}",
                                    rank->rank, text::grouped(rank->last_in),
                                    text::counted(rank->collectives, "collective")));
    page.field("",
               fmt::format("the others waited {} each on average, {} of their time",
                           duration(waits.others_waited), share(waits.others_waited, waits.span)));
  } else {
    page.field("Waits", "no rank is a straggler");
  }
  const RankWaits& once = *std::ranges::max_element(waits.ranks, {}, &RankWaits::longest_delay);
  if (once.longest_delay.count() == 0) return;
  page.field("",
             fmt::format("the longest wait was {}, for rank {} in {}", duration(once.longest_delay),
                         once.rank, collective_text(once.longest_in)));
}

JsonObject name_json(const CollectiveName& name) {
  return JsonObject()
      .add("kind", name_of(name.kind))
      .add("group", name.group)
      .add("sequence", name.sequence);
}

JsonObject waits_json(const RankWaits& rank) {
  return JsonObject()
      .add("rank", rank.rank)
      .add("collectives", rank.collectives)
      .add("last_in", rank.last_in)
      .add("waited_ns", rank.waited)
      .add("delay_ns", rank.delay)
      .add("longest_delay_ns", rank.longest_delay)
      .add("longest_delay_in",
           text::only_if(rank.longest_delay.count() > 0, name_json(rank.longest_in).line()));
}

JsonObject hang_json(const Hang& hang) {
  return name_json(hang.name)
      .add("waited_ns", hang.waited)
      .add("entered", hang.entered)
      .add("absent", hang.absent)
      .add("unknown", hang.unknown);
}

text::Json absent_json(const CollectiveReport& report) {
  std::set<std::uint32_t> absent;
  for (const Hang& hang : report.hangs) absent.insert(hang.absent.begin(), hang.absent.end());
  return text::json_rows(absent, [&](std::uint32_t rank) {
    const RankLastState& last_state = report.last_states.at(rank);
    return JsonObject()
        .add("rank", rank)
        .add("op", text::only_if(!last_state.op.empty(), last_state.op))
        .add("in_op", last_state.is_in_op)
        .add("inside", last_state.around)
        .add("stack", last_state.stack);
  });
}

text::Json mismatch_json(const Mismatch& mismatch) {
  JsonObject kinds;
  for (const auto& [kind, ranks] : mismatch.ranks) kinds.add(name_of(kind), ranks);
  return JsonObject()
      .add("group", mismatch.name.group)
      .add("sequence", mismatch.name.sequence)
      .add("ranks", kinds.line())
      .line();
}

JsonObject host_json(const HostClock& clock) {
  return trace::clock_json(clock.correction).add("host", clock.host).add("ranks", clock.ranks);
}

}  // namespace

void CollectiveReport::match(CollectiveMatcher& matcher) {
  Stragglers all_waits(clocks);
  Hangs all_hangs(last_states);
  const auto is_read = [&](std::uint32_t rank, std::chrono::nanoseconds time) {
    const std::optional<collector::TimeSpan>& span = spans.at(rank);
    return span && span->holds(time);
  };
  // Every collective is matched, since a rank that enters one in another step is not absent.
  matcher.drain([&](const MatchedCollective& match) {
    if (std::ranges::any_of(match.present,
                            [&](const auto& one) { return is_read(one.rank, one.called); }))
      all_waits.add(match);
    all_hangs.add(match);
  });
  waits = all_waits.report(last_states.begin()->second.pauses);
  hangs = all_hangs.hangs();
  const auto any_reads = [&](std::span<const std::uint32_t> ranks, std::chrono::nanoseconds time) {
    return std::ranges::any_of(ranks, [&](std::uint32_t rank) { return is_read(rank, time); });
  };
  std::erase_if(hangs, [&](const Hang& hang) { return !any_reads(hang.entered, hang.since); });
  if (const std::optional<Mismatch>& first = all_hangs.mismatch()) {
    for (const auto& [kind, ranks] : first->ranks) {
      if (any_reads(ranks, first->since)) mismatch = first;
    }
  }
}

std::vector<std::string> clocks_in_words(const std::vector<HostClock>& clocks) {
  if (clocks.size() < 2) return {};
  std::chrono::nanoseconds shift{};
  std::chrono::nanoseconds error{};
  std::vector<std::uint32_t> untied;
  for (const HostClock& clock : clocks) {
    shift = std::max(shift, std::chrono::abs(clock.correction.shift));
    error = std::max(error, clock.correction.error.value_or(error));
    if (!clock.correction.error)
      untied.insert(untied.end(), clock.ranks.begin(), clock.ranks.end());
  }
  std::vector<std::string> lines;
  if (error.count() > 0) {
    lines.push_back(fmt::format(
        "the hosts' clocks agree with rank {}'s to within {}{}", clocks[0].ranks[0],
        duration(error), shift.count() > 0 ? ", after shifts of up to " + duration(shift) : ""));
  }
  std::ranges::sort(untied);
  if (!untied.empty()) {
    lines.push_back(
        fmt::format("no collectives tie the clock of {} to rank {}'s, so it is not corrected",
                    ranks_in_words(untied), clocks[0].ranks[0]));
  }
  return lines;
}

void add_collectives(TextPage& page, const CollectiveReport& report) {
  add_hangs(page, report);
  add_waits(page, report.waits);
  for (const std::string& line : clocks_in_words(report.clocks)) page.field("Clocks", line);
}

void add_collectives(JsonObject& job, const CollectiveReport& report) {
  const StragglerReport& waits = report.waits;
  std::optional<text::Json> straggler;
  if (waits.straggler)
    straggler = waits_json(*waits.straggler).add("others_waited_ns", waits.others_waited).line();
  job.add("clocks", text::json_rows(report.clocks, host_json))
      .add("matched_collectives", waits.matched)
      .add("collective_span_ns", waits.span)
      .add("straggler", straggler)
      .add("waits", text::json_rows(waits.ranks, waits_json))
      .add("hangs", text::json_rows(report.hangs, hang_json))
      .add("absent_ranks", absent_json(report))
      .add("mismatch",
           report.mismatch ? std::optional(mismatch_json(*report.mismatch)) : std::nullopt);
}

}  // namespace optap::tools
