#include <doctest/doctest.h>
#include <fmt/ranges.h>

#include "tests/unit/tools/made_up_job.hpp"
#include "tools/analysis/distributed/hangs.hpp"

namespace optap::test::distributed {
namespace {

using namespace std::chrono_literals;
using std::chrono::milliseconds;
using trace::CollectiveKind;

constexpr std::uint32_t kRanks[] = {0, 1, 2};
constexpr int kAbsent = -1;

/// In each collective, the ranks begin that many milliseconds after the one before it has ended.
using Arrivals = std::vector<std::vector<int>>;

template <class Analysis>
void add_collectives(Analysis& analysis, const Arrivals& collectives, milliseconds work = 1ms) {
  milliseconds now = 1s;
  std::uint64_t sequence = 0;
  for (const std::vector<int>& delays : collectives) {
    const milliseconds end = now + milliseconds(std::ranges::max(delays)) + work;
    std::vector<tools::Participant> present;
    for (const std::uint32_t rank : kRanks) {
      const milliseconds begin = now + milliseconds(delays[rank]);
      if (delays[rank] != kAbsent)
        present.push_back({rank, CollectiveKind::all_reduce, true, true, true, begin, begin, end});
    }
    analysis.add({.series = 1, .sequence = ++sequence, .members = kRanks, .present = present});
    now = end;
  }
}

/// Rank 2 has a clock of its own, with that error.
std::string straggler(const Arrivals& collectives, std::optional<milliseconds> error = 0ms) {
  const std::vector<tools::HostClock> clocks{{"a", {0, 1}, {.error = 0ms}},
                                             {"b", {2}, {.error = error}}};
  tools::Stragglers stragglers(clocks);
  add_collectives(stragglers, collectives);
  const tools::StragglerReport report = stragglers.report({});
  if (!report.straggler) return "none";
  return fmt::format("rank {} costs {} ms", report.straggler->rank, report.others_waited / 1ms);
}

/// `last` says what the trace of rank 2 covers. Those of the others are whole.
std::string hang(const Arrivals& collectives, milliseconds wait, const tools::RankLastState& last) {
  const tools::RankLastState whole{std::chrono::nanoseconds::min(), 1h};
  const std::map<std::uint32_t, tools::RankLastState> states{{0, whole}, {1, whole}, {2, last}};
  tools::Hangs hangs(states);
  add_collectives(hangs, collectives, wait);
  std::string text;
  for (const tools::Hang& one : hangs.hangs()) {
    text += fmt::format("#{} entered {} absent {} unknown {};", one.name.sequence, one.entered,
                        one.absent, one.unknown);
  }
  return text.empty() ? "none" : text;
}

TEST_CASE("a straggler is late again and again, by its own fault, beyond the clocks' error") {
  const Arrivals late(5, {0, 0, 100});
  Arrivals in_turn;
  for (int round = 0; round < 5; ++round)
    in_turn.insert(in_turn.end(), {{100, 0, 0}, {0, 100, 0}, {0, 0, 100}});
  Arrivals passed_on;
  for (int round = 0; round < 5; ++round)
    passed_on.insert(passed_on.end(), {{kAbsent, 0, 100}, {0, 100, kAbsent}});
  Arrivals stalled(5, {0, 0, 1});
  stalled.push_back({0, 0, 9000});

  check_says(straggler(late), "rank 2 costs 500 ms");
  check_says(straggler(passed_on), "rank 2 ");
  check_says(straggler(late, 99ms), "rank 2 ");
  check_says(straggler(late, 100ms), "none");
  check_says(straggler(late, std::nullopt), "none");
  check_says(straggler(Arrivals(2, {0, 0, 100})), "none");
  check_says(straggler(in_turn), "none");
  check_says(straggler(stalled), "none");
}

TEST_CASE("a rank is absent from a collective only if its trace would show that it entered") {
  const auto start = std::chrono::nanoseconds::min();
  const std::vector<int> all{0, 0, 0};
  const std::vector<int> without_2{0, 0, kAbsent};
  check_says(hang({all, without_2, without_2}, 3s, {start, 1h}),
             "#2 entered [0, 1] absent [2] unknown [];");
  check_says(hang({all, without_2, without_2}, 3s, {start, 1h}), "!#3");
  check_says(hang({without_2}, 1900ms, {start, 1h}), "none");
  check_says(hang({{0, 0, 9000}}, 1ms, {start, 1h}), "none");
  // Its trace ends early, which proves something only if the process has gone.
  check_says(hang({without_2}, 3s, {start, 2s}), "none");
  check_says(hang({without_2}, 3s, {start, 2s, true}), "absent [2]");
  // Its trace starts late, and counts from the first collective that it is seen in.
  check_says(hang({without_2}, 3s, {0s, 1h}), "none");
  check_says(hang({all, without_2}, 3s, {0s, 1h}), "absent [2]");
  check_says(hang({{0, kAbsent, kAbsent}}, 3s, {}), "entered [0] absent [1] unknown [2]");
}

TEST_CASE("calls that differ are a mismatch, but a send and its receive are not") {
  const std::map<std::uint32_t, tools::RankLastState> states{{0, {}}, {1, {}}};
  tools::Hangs hangs(states);
  const tools::Participant message[] = {{0, CollectiveKind::send}, {1, CollectiveKind::recv}};
  const tools::Participant differing[] = {{0, CollectiveKind::broadcast},
                                          {1, CollectiveKind::reduce}};
  hangs.add({.sequence = 1, .present = message});
  hangs.add({.sequence = 2, .present = differing});
  const tools::Mismatch mismatch = hangs.mismatch().value();
  check_says(
      fmt::format("#{} {}", mismatch.name.sequence, mismatch.ranks.at(CollectiveKind::reduce)),
      "#2 [1]");
}

}  // namespace
}  // namespace optap::test::distributed
