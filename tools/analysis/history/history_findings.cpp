#include "tools/analysis/history/history_findings.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "collector/scan/step_changes.hpp"
#include "tools/analysis/base/top_k.hpp"
#include "tools/analysis/findings/slowdown.hpp"
#include "tools/analysis/history/incidents.hpp"

namespace optap::tools {
namespace {

using capture::HistoryRow;
using capture::HistorySum;
using trace::Time;

constexpr std::string_view kUnexplained = "outlier_steps";
constexpr std::size_t kMostListedStalls = 1000;
/// Without its ops, a step must be this much slower to be told from the machine's noise.
constexpr std::chrono::milliseconds kLeastUnexplainedExcess{100};
constexpr double kLeastUnexplainedSlowdown = 1.5;

using RowsByClass = std::map<trace::StepClass, std::vector<HistoryRow>>;

/// Returns nothing if all rows are of one class. It leaves out those that join several.
RowsByClass rows_by_class(std::span<const HistoryRow> rows) {
  RowsByClass classes;
  const auto differ = [](const HistoryRow& one, const HistoryRow& next) {
    return one.step_class() != next.step_class();
  };
  if (std::ranges::adjacent_find(rows, differ) == rows.end()) return classes;
  for (const HistoryRow& row : rows) {
    if (row.kind != trace::StepKind::unknown) classes[row.step_class()].push_back(row);
  }
  return classes;
}

/// Returns the first step of a lasting slowdown among the rows, if there is one.
std::optional<std::uint64_t> find_change(const StepHistory& history,
                                         std::span<const HistoryRow> rows) {
  constexpr std::uint64_t kMostPoints = 1 << 16;
  std::vector<Time> lengths;
  std::vector<std::uint64_t> numbers;
  // Evenly spaced steps stand for all, however finely the history holds each stretch.
  const auto take = [&](std::uint64_t first, std::uint64_t end, std::uint64_t stride) {
    lengths.clear();
    numbers.clear();
    for (const HistoryRow& row : rows) {
      first = std::max(first, row.first);
      if (history.is_paused && row.has(HistoryRow::kRecorded)) continue;
      for (; first < std::min(row.end(), end); first += stride) {
        lengths.push_back(row.mean());
        numbers.push_back(first);
      }
    }
  };
  const std::uint64_t stride = 1 + (history.steps / kMostPoints);
  take(1, UINT64_MAX, stride);
  const std::optional<std::size_t> split = collector::find_slowdown(lengths);
  if (!split || stride == 1) return split ? std::optional(numbers[*split]) : std::nullopt;
  const std::uint64_t near = numbers[*split];
  take(near - std::min(near - 1, 4 * stride), near + (4 * stride), 1 + (8 * stride / kMostPoints));
  return numbers[collector::best_split(lengths)];
}

/// Goes through the history once, and then revises the findings.
class FindingExtender {
 public:
  FindingExtender(Analysis& analysis, const StepHistory& history,
                  std::span<const capture::Incident> incidents, bool may_use_gpu)
      : analysis_(analysis), history_(history), incidents_(incidents), may_use_gpu_(may_use_gpu) {}

  void extend() {
    measure();
    // One that explains why ranks wait for each other stays first.
    const bool has_leader = !findings_.empty() && findings_[0].rank.has_value();
    if (!history_.is_paused) {
      for (Finding& finding : findings_) rescale(finding);
    }
    for (auto& [kind, stalls] : stalls_) add_stalls(kind, stalls);
    add_steady_costs();
    revise_slowdown();
    std::erase_if(findings_, [](const Finding& one) {
      return !one.steps.empty() && !one.rank && !one.bytes_per_step &&
             one.share < findings::kLeastRareShare;
    });
    std::stable_sort(
        findings_.begin() + (has_leader && !findings_.empty() ? 1 : 0), findings_.end(),
        [](const Finding& one, const Finding& other) { return one.share > other.share; });
  }

 private:
  struct Side {
    Time median{};
    HistorySum usual;  ///< It adds up the steps that are no outliers.
  };

  struct Stalls {
    Time total{};
    std::vector<StepTime> steps;  ///< Each has the time that the cause took.
  };

  static bool is_outlier(const HistoryRow& row, const Side& side) {
    return row.count == 1 && capture::is_outlier(row.length - side.median, side.median);
  }

  // The class with the most time shows any slowdown, and has the steady costs.
  void measure() {
    std::span<const HistoryRow> main =
        std::span(history_.rows).subspan(history_.rows[0].first == 0 ? 1 : 0);
    const RowsByClass classes = rows_by_class(main);
    const auto time_of = [](const RowsByClass::value_type& one) {
      return capture::median_step(one.second) * std::ssize(one.second);
    };
    if (!classes.empty()) main = std::ranges::max_element(classes, {}, time_of)->second;
    has_classes_ = !classes.empty();
    if (!main.empty()) noun_ = step_noun(main[0].step_class(), has_classes_);
    change_ = find_change(history_, main);
    measure(main, before_, after_);
    for (const auto& [step_class, rows] : classes) {
      std::array<Side, 2> sides;
      if (rows.data() != main.data() && rows.size() >= collector::kFewestComparedSteps)
        measure(rows, sides[0], sides[1]);
    }
  }

  void measure(std::span<const HistoryRow> rows, Side& before, Side& after) {
    const auto split = static_cast<std::size_t>(
        std::ranges::lower_bound(rows, change_.value_or(UINT64_MAX), {}, &HistoryRow::first) -
        rows.begin());
    measure(rows.first(split), before);
    measure(rows.subspan(split), after);
  }

  void measure(std::span<const HistoryRow> rows, Side& side) {
    side.median = change_ || has_classes_ ? capture::median_step(rows) : history_.median;
    for (const HistoryRow& row : rows) {
      if (is_outlier(row, side)) continue;
      side.usual.add(row);
      if (row.has(StepHistory::kRead)) read_.add(row);
    }
    if (side.usual.count == 0) return;
    const HistoryRow usual = side.usual.mean();
    for (const HistoryRow& row : rows) {
      if (!is_outlier(row, side) || row.has(StepHistory::kRead)) continue;
      collector::ExcessCause cause = collector::cause_of_excess(row, usual);
      if (row.has(HistoryRow::kEvaluates) && cause.kind != "blocked") continue;
      if (const auto* const incident = incident_at(row.first);
          incident != nullptr && incident->cause == "recompile") {
        cause = {"recompile", row.length - side.median};
      } else if (cause.kind.empty() || cause.kind == capture::kCauseInOps) {
        cause = {kUnexplained, row.length - side.median};
        if (cause.time < kLeastUnexplainedExcess) continue;
      }
      Stalls& stalls = stalls_[cause.kind];
      stalls.total += cause.time;
      stalls.steps.push_back({row.first, cause.time});
    }
  }

  void set_cost(Finding& finding, Time total) const {
    finding.cost.total = std::min(total, history_.measured.length);
    finding.per_step = finding.cost.total / history_.measured.count;
    finding.share = ratio(finding.cost.total, history_.measured.length);
  }

  // Slow steps are likelier to have kept their ops, so only the others stand for the rest.
  void rescale(Finding& finding) const {
    const std::vector<StepTime>& steps = analysis_.steps.steps;
    if (finding.cost.by_step.size() != steps.size() || finding.cost.total == Time{}) return;
    if (!finding.steps.empty()) {
      finding.message += fmt::format(" That is in the {} whose ops were read.",
                                     text::counted(steps.size(), "step"));
    }
    StepCosts costs = finding.cost.by_step;
    Time rare{};
    std::int64_t others = 0;
    for (const std::size_t step : finding.cost.stalls)
      rare += std::exchange(costs[step], Time::min());
    Time steady{};
    for (std::size_t step = 0; step < steps.size(); ++step) {
      if (costs[step] == Time::min() || steps[step].number == 0) continue;
      steady += costs[step];
      ++others;
    }
    set_cost(finding,
             rare + scaled(steady, static_cast<double>(history_.measured.count) /
                                       static_cast<double>(std::max<std::int64_t>(others, 1))));
  }

  [[nodiscard]] const capture::Incident* incident_at(std::uint64_t step) const {
    const auto found = std::ranges::find_if(incidents_, [&](const capture::Incident& one) {
      return one.kind != capture::IncidentKind::crash && step >= one.step && step <= one.last_step;
    });
    return found != incidents_.end() ? &*found : nullptr;
  }

  [[nodiscard]] std::string advice_without_ops(std::uint64_t step) const {
    if (holds_step(history_.with_ops, step))
      return fmt::format("See its ops with --steps {}.", step);
    return history_.is_paused ? "Record such steps with optap trigger, to see their ops and lines."
                              : "Raise --max-size or --keep-last to keep the ops of more steps.";
  }

  [[nodiscard]] Finding& add_finding(std::string_view kind) {
    return findings_.emplace_back(Finding{.kind = kind, .title = title_of(kind)});
  }

  void add_stalls(std::string_view kind, Stalls& stalls) {
    const std::size_t count = stalls.steps.size();
    keep_top(stalls.steps, kMostListedStalls, &StepTime::length);
    const StepTime worst = stalls.steps[0];
    const auto has_such_stalls = [&](const Finding& one) {
      return one.kind == kind && !one.steps.empty();
    };
    const bool is_known =
        !history_.is_paused && std::ranges::count_if(findings_, has_such_stalls) == 1;
    // A window's finding has the line and the advice, and is as costly.
    const double share = ratio(stalls.total, history_.measured.length);
    if (history_.is_paused && std::ranges::any_of(findings_, [&](const Finding& one) {
          return one.kind == kind && one.share >= share;
        }))
      return;
    // A host that runs ahead of its GPU has long steps in which it only waits for that.
    if (!is_known && kind == kUnexplained && may_use_gpu_) return;
    Finding& finding =
        is_known ? *std::ranges::find_if(findings_, has_such_stalls) : add_finding(kind);
    const std::string what =
        kind == kUnexplained ? "for no cause that optap knows" : std::string(where_time_goes(kind));
    set_cost(finding, finding.cost.total + stalls.total);
    for (const StepTime& step : stalls.steps) finding.steps.push_back(step.number);
    if (is_known) {
      finding.message +=
          fmt::format(" The history shows that {} lost {} {}, perhaps at other lines.",
                      text::counted(count, "more step"), text::duration(stalls.total), what);
      return;
    }
    finding.worst_step = worst.number;
    finding.message = fmt::format(
        "The median step takes {}, but {} lost {} {}{}.", text::duration(history_.median),
        count > 1 ? text::counted(count, "step") : fmt::format("step {}", worst.number),
        text::duration(stalls.total), what,
        count > 1
            ? fmt::format(", and step {} the most: {}", worst.number, text::duration(worst.length))
            : "");
    finding.advice = advice_without_ops(worst.number);
    const capture::Incident* const incident = incident_at(worst.number);
    if (const auto line = incident != nullptr ? line_of(*incident) : std::nullopt) {
      finding.line = SourceLocation{*line};
      if (count > 1) finding.message += " The line is that step's.";
    }
  }

  // Where the steps with ops show a cost too, the rules have had their say on it.
  void add_steady_costs() {
    const HistorySum& usual = before_.usual;
    struct Cost {
      std::string_view kind;
      Time time;
      double least_share = findings::kLeastShare;
    };
    const auto costs = [](const HistorySum& sum) {
      return std::array<Cost, 5>{
          {{"data_loader", sum.parts.of(HostPart::data), findings::kLeastPlainShare},
           {"blocked", sum.causes.of(CausePart::blocked)},
           {"garbage_collection", sum.causes.of(CausePart::garbage_collection)},
           {"gil", sum.causes.of(CausePart::gil)},
           {"cpu_contention", sum.causes.of(CausePart::cpu_wait), findings::kLeastPlainShare}}};
    };
    if (usual.count < collector::kFewestComparedSteps) return;
    for (std::size_t index = 0; const auto& [kind, time, least] : costs(usual)) {
      const double seen = ratio(costs(read_)[index++].time, read_.length);
      const Time per_step = time / usual.count;
      // A long pause spills over into the steps beside it by up to a sample.
      if (ratio(time, usual.length) < least || seen >= least / 2 ||
          per_step < findings::kLeastCost || time < kLeastUnexplainedExcess)
        continue;
      Finding& finding = add_finding(kind);
      set_cost(finding, time);
      finding.message =
          fmt::format("On average, a step{} spends {} {}.{}", change_ ? " before the slowdown" : "",
                      text::duration(per_step), where_time_goes(kind),
                      may_use_gpu_ ? " A GPU may have had work meanwhile." : "");
      finding.advice = advice_without_ops(UINT64_MAX);
    }
  }

  void revise_slowdown() {
    const auto take_first = [this](const auto& matches) -> std::optional<Finding> {
      const auto found = std::ranges::find_if(findings_, matches);
      if (found == findings_.end()) return std::nullopt;
      Finding finding = std::move(*found);
      findings_.erase(found);
      return finding;
    };
    // The steps with ops may differ from each other, and the run still not have slowed for good.
    std::optional<Finding> finding =
        take_first([](const Finding& one) { return one.kind == "slowdown"; });
    if (!change_ || before_.usual.count == 0 || after_.usual.count == 0) return;
    const Time growth = after_.median - before_.median;
    const collector::ExcessCause cause =
        collector::cause_of_excess(after_.usual.mean(), before_.usual.mean());
    if (!finding) {
      finding = take_first([&](const Finding& one) {
        return one.kind == cause.kind && one.line && one.worst_step >= change_ &&
               one.per_step > growth / 2;
      });
      if (finding) {
        finding->cause = finding->kind;
        finding->explanation = ' ' + finding->message;
      }
    }
    if (!finding) finding = unread_slowdown(cause);
    if (!finding) return;
    finding->kind = "slowdown";
    finding->title = title_of(finding->kind);
    finding->first_step = change_;
    finding->steps.clear();
    finding->message =
        findings::slowdown_text(*change_, noun_, before_.median, after_.median, false) +
        finding->explanation;
    set_cost(*finding, growth * after_.usual.count);
    if (finding->share >= findings::kLeastRareShare) findings_.push_back(std::move(*finding));
  }

  [[nodiscard]] std::optional<Finding> unread_slowdown(const collector::ExcessCause& cause) const {
    const bool is_named = !cause.kind.empty() && cause.kind != capture::kCauseInOps;
    if ((!is_named || cause.kind == "cpu_contention") &&
        ratio(after_.median, before_.median) < kLeastUnexplainedSlowdown)
      return std::nullopt;
    const auto later = std::ranges::lower_bound(history_.with_ops, change_.value_or(0), {},
                                                &collector::StepSpans::value_type::first);
    Finding finding{.cause = is_named ? cause.kind : ""};
    finding.explanation = cause.kind.empty()
                              ? " No known cause stands out."
                              : fmt::format(" Each spends {} more {}.", text::duration(cause.time),
                                            where_time_goes(cause.kind));
    finding.advice = later == history_.with_ops.end()
                         ? advice_without_ops(UINT64_MAX)
                         : fmt::format("See the ops of such steps with --steps {}:{}.",
                                       later->first, later->second + 1);
    return finding;
  }

  Analysis& analysis_;
  std::vector<Finding>& findings_ = analysis_.findings;
  const StepHistory& history_;
  std::span<const capture::Incident> incidents_;
  bool may_use_gpu_;
  std::optional<std::uint64_t> change_;
  bool has_classes_ = false;
  std::string noun_;  ///< It names the steps of `before_` and `after_`.
  Side before_;
  Side after_;
  HistorySum read_;                            ///< It adds up the usual steps whose ops were read.
  std::map<std::string_view, Stalls> stalls_;  ///< These are in steps whose ops were not.
};

}  // namespace

void extend_findings(Analysis& analysis, const StepHistory& history,
                     std::span<const capture::Incident> incidents, bool may_use_gpu) {
  FindingExtender(analysis, history, incidents, may_use_gpu).extend();
}

}  // namespace optap::tools
