#include "tools/analysis/totals/kind_totals.hpp"

#include <algorithm>
#include <bit>
#include <set>

namespace optap::tools {
namespace {

using trace::StepForm;
using trace::StepKind;

double seconds_of(trace::Time time) {
  return std::chrono::duration<double>(time).count();
}

trace::Time covered_by(const StepTimes& times, std::vector<std::size_t> steps) {
  std::ranges::sort(steps, {}, [&](std::size_t step) { return times.steps[step].begin; });
  trace::Time sum{};
  trace::Time reached = trace::Time::min();
  for (const std::size_t index : steps) {
    const StepTime& step = times.steps[index];
    sum += std::max(step.end(), reached) - std::max(step.begin, reached);
    reached = std::max(reached, step.end());
  }
  return sum;
}

/// Returns nothing unless every step has the count.
std::optional<double> sum_of_count(const StepTimes& times, std::span<const std::size_t> steps,
                                   std::uint32_t StepForm::* member) {
  double sum = 0;
  for (const std::size_t step : steps) {
    const StepForm& form = times.steps[step].form;
    // A chunk of a long prompt generates nothing.
    if (form.*member == 0 && member != &StepForm::generated) return std::nullopt;
    sum += form.*member;
  }
  return sum > 0 ? std::optional(sum) : std::nullopt;
}

template <class Matches>
StepTotal total_of(const StepTimes& times, std::span<const Work> work, const Matches& matches) {
  std::vector<std::size_t> steps;
  for (std::size_t step = 0; step < times.steps.size(); ++step) {
    if (matches(times.steps[step].form)) steps.push_back(step);
  }
  StepTotal total{.steps = steps.size()};
  if (steps.size() > 1 && times.steps[steps[0]].number == 0) steps.erase(steps.begin());
  DurationHistogram lengths;
  Work sum;
  for (const std::size_t step : steps) {
    lengths.add(times.steps[step].length);
    sum.flops += work[step].flops;
    sum.seconds_at_peak += work[step].seconds_at_peak;
    sum.busy += work[step].busy;
    sum.devices |= work[step].devices;
    sum.counted += work[step].counted;
    sum.uncounted += work[step].uncounted;
  }
  total.lengths = lengths.percentiles();
  total.time = covered_by(times, steps);
  // A host that runs ahead of its GPU ends its steps before their work is done.
  const double seconds = seconds_of(std::max(total.time, sum.busy));
  if (seconds == 0) return total;

  const auto divided = [&](std::uint32_t StepForm::* member, double by) {
    const std::optional<double> count = sum_of_count(times, steps, member);
    return count ? std::optional(*count / by) : std::nullopt;
  };
  total.mean_tokens = divided(&StepForm::tokens, static_cast<double>(steps.size()));
  total.mean_batch = divided(&StepForm::batch, static_cast<double>(steps.size()));
  total.tokens_per_second = divided(&StepForm::tokens, seconds);
  total.generated_per_second = divided(&StepForm::generated, seconds);
  // A graph or a custom operator hides its products, and a rate without them would be far too low.
  if (sum.uncounted > sum.counted / 20) return total;
  if (sum.flops > 0) total.flop_rate = sum.flops / seconds;
  if (sum.seconds_at_peak > 0)
    total.flop_utilization =
        sum.seconds_at_peak / (seconds * std::max(std::popcount(sum.devices), 1));
  return total;
}

}  // namespace

KindTotals KindTotals::of(const StepTimes& times, std::span<const Work> work) {
  KindTotals totals{
      .all = total_of(times, work, [](const StepForm& /*any*/) { return true; }),
      .generating = total_of(times, work, [](const StepForm& form) { return form.generates(); })};
  for (std::size_t number = 1; number < trace::kStepKinds.size(); ++number) {
    const auto kind = static_cast<StepKind>(number);
    StepTotal total =
        total_of(times, work, [&](const StepForm& form) { return form.kind == kind; });
    total.kind = kind;
    if (total.steps > 0) totals.by_kind.push_back(total);
  }
  std::set<std::uint16_t> decoders;
  for (const StepTime& step : times.steps) {
    if (step.form.kind == StepKind::decode) decoders.insert(step.form.model);
  }
  totals.has_several_decoders = decoders.size() > 1;
  return totals;
}

void KindTotals::take_lengths(std::span<const capture::HistoryRow> rows) {
  std::vector<StepTotal> totals;
  generating.steps = 0;
  for (std::size_t number = 1; number < trace::kStepKinds.size(); ++number) {
    const auto kind = static_cast<StepKind>(number);
    StepTotal total = find(kind) != nullptr ? *find(kind) : StepTotal{.kind = kind};
    total.steps = static_cast<std::uint64_t>(std::ranges::count_if(
        rows, [&](const capture::HistoryRow& row) { return row.kind == kind; }));
    if (total.steps == 0) continue;
    DurationHistogram lengths;
    for (const capture::HistoryRow& row : rows) {
      if (row.kind == kind && (row.first > 0 || total.steps == 1)) lengths.add(row.length);
    }
    total.lengths = lengths.percentiles();
    total.time = lengths.total();
    if (StepForm{.kind = kind}.generates()) generating.steps += total.steps;
    totals.push_back(total);
  }
  by_kind = std::move(totals);
}

const StepTotal* KindTotals::find(StepKind kind) const {
  const auto found = std::ranges::find(by_kind, kind, &StepTotal::kind);
  return found != by_kind.end() ? &*found : nullptr;
}

}  // namespace optap::tools
