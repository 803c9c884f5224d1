#include "tools/diff/render.hpp"

#include <fmt/format.h>

#include <cmath>

#include "formats/text/json.hpp"
#include "formats/text/units.hpp"
#include "tools/analysis/job_summary.hpp"
#include "tools/analysis/page.hpp"

namespace optap::tools {
namespace {

struct DiffHeading {
  std::string_view field;
  std::string_view title;
};

constexpr DiffHeading kDiffHeadings[kDiffTables] = {{"ops", "op, self time"},
                                                    {"modules", "module, on the host"},
                                                    {"kernels", "kernel, copy or memset"},
                                                    {"gpu_modules", "module, on the GPU"}};

std::string_view verdict_of(const TimeChange& change) {
  if (!change.stands_out()) return "same";
  return change.difference() > 0 ? "slower" : "faster";
}

std::span<const RowChange> shown_rows(const Comparison& comparison, std::size_t table) {
  const std::span<const RowChange> rows = comparison.changes.tables[table];
  return rows.first(std::min(rows.size(), comparison.options.top));
}

std::string size_in_words(double nanoseconds) {
  return text::duration(trace::Time(std::llround(std::abs(nanoseconds))));
}

std::string difference_in_words(const TimeChange& change) {
  return (change.difference() < 0 ? "-" : "+") + size_in_words(change.difference());
}

std::string percent_in_words(const TimeChange& change) {
  const std::optional<double> percent = change.percent();
  if (!percent) return "new";
  return *percent < 900 ? fmt::format("{:+.1f}%", *percent)
                        : fmt::format("{:.0f}x", change.after / change.before);
}

void add_compared_input(Page& page, std::string_view side, const std::filesystem::path& input,
                        const StepProfile& profile) {
  const std::string steps = profile.steps == 0 ? "no steps"
                                               : fmt::format("{} of {}", profile.lengths.size(),
                                                             text::counted(profile.steps, "step"));
  const std::string rank = profile.is_distributed ? fmt::format(", rank {}", profile.rank) : "";
  page.field(side, fmt::format("{}{}, {}", input.string(), rank, steps));
  for (const collector::Problem& problem : profile.problems) page.field("warning", problem.message);
}

void add_changed_rows(Page& page, const Comparison& comparison, std::size_t table) {
  if (!comparison.changes.compares(table)) return;
  if (comparison.before.tables[table].empty() && comparison.after.tables[table].empty()) return;
  const std::string_view title = kDiffHeadings[table].title;
  const std::size_t changed = comparison.changes.tables[table].size();
  page.line();
  if (changed == 0) return page.line(fmt::format("By {}: no change stands out", title));

  constexpr std::string_view kRow = "{:>10} {:>8} {:>9} {:>9} {:>9} {:>13}  {}";
  page.line(fmt::format(kRow, "change", "", "noise", "before", "after", "calls", title));
  const std::span<const RowChange> rows = shown_rows(comparison, table);
  for (const RowChange& row : rows) {
    const auto calls = [](double mean) { return fmt::to_string(std::round(mean * 10) / 10); };
    const bool calls_differ = calls(row.calls_before) != calls(row.calls_after);
    page.line(
        fmt::format(kRow, difference_in_words(row.time), percent_in_words(row.time),
                    row.time.noise ? size_in_words(*row.time.noise) : "?",
                    size_in_words(row.time.before), size_in_words(row.time.after),
                    (calls_differ ? calls(row.calls_before) + " -> " : "") + calls(row.calls_after),
                    shortened(row.name)));
  }
  if (changed > rows.size()) page.line(fmt::format("and {} more", changed - rows.size()));
}

text::JsonObject& add_change(text::JsonObject& object, const TimeChange& change) {
  return object.add("verdict", verdict_of(change))
      .add("before_ns", std::llround(change.before))
      .add("after_ns", std::llround(change.after))
      .add("change_ns", std::llround(change.difference()))
      .add("change_percent", change.percent())
      .add("noise_ns", change.noise ? std::optional(std::llround(*change.noise)) : std::nullopt);
}

text::Json json_of_input(const std::filesystem::path& input, const StepProfile& profile) {
  return text::JsonObject()
      .add("input", input.string())
      .add("run", profile.run)
      .add("rank", profile.rank)
      .add("steps", profile.steps)
      .add("compared_steps", profile.steps > 0 ? profile.lengths.size() : 0)
      .add("problems", problems_json(profile.problems))
      .block();
}

}  // namespace

// The user's own limit takes the place of the trifle.
bool Comparison::fails() const {
  const TimeChange& step = changes.step;
  return options.fail_above && step.difference() > step.before * *options.fail_above / 100 &&
         step.difference() > step.noise.value_or(0);
}

std::string diff_text(const Comparison& comparison) {
  const DiffOptions& options = comparison.options;
  Page page;
  add_compared_input(page, "before", options.before, comparison.before);
  add_compared_input(page, "after", options.after, comparison.after);

  const TimeChange& step = comparison.changes.step;
  page.field(
      comparison.before.steps > 0 ? "step" : "run",
      fmt::format("{}: {} -> {}, {} ({}), noise {}", verdict_of(step), size_in_words(step.before),
                  size_in_words(step.after), difference_in_words(step), percent_in_words(step),
                  step.noise ? size_in_words(*step.noise) : "unknown"));
  if (!step.noise)
    page.field("note", "noise shows only with two steps or more, so any change may be chance");
  if (!comparison.changes.compares_modules) {
    page.field("note",
               "modules are not compared: one input has none, or numbers them as torch.profiler "
               "does");
  }
  for (std::size_t table = 0; table < kDiffTables; ++table)
    add_changed_rows(page, comparison, table);
  return page.text();
}

std::string diff_json(const Comparison& comparison) {
  const DiffOptions& options = comparison.options;
  text::JsonObject step;
  text::JsonObject all;
  all.add("before", json_of_input(options.before, comparison.before))
      .add("after", json_of_input(options.after, comparison.after))
      .add("step", add_change(step, comparison.changes.step).line())
      .add("fail_above_percent", options.fail_above)
      .add("failed", comparison.fails())
      .add("modules_compared", comparison.changes.compares_modules);
  const auto json_of_row = [](const RowChange& row) {
    text::JsonObject object;
    add_change(object.add("name", row.name), row.time)
        .add("calls_before", row.calls_before)
        .add("calls_after", row.calls_after);
    return object;
  };
  for (std::size_t table = 0; table < kDiffTables; ++table)
    all.add(kDiffHeadings[table].field,
            text::json_rows(shown_rows(comparison, table), json_of_row));
  return all.block().text + '\n';
}

}  // namespace optap::tools
