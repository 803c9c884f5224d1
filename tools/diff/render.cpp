#include "tools/diff/render.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "formats/base/json_writer.hpp"
#include "formats/base/units.hpp"
#include "tools/summary/job_summary.hpp"
#include "tools/terminal/text_page.hpp"

namespace optap::tools {
namespace {

struct DiffHeading {
  std::string_view field;
  std::string_view title;
};

constexpr DiffHeading kDiffHeadings[kDiffTables] = {{"ops", "op, self time"},
                                                    {"modules", "module, on the host"},
                                                    {"kernels", "kernel, copy or memset"},
                                                    {"gpu_modules", "module, on the GPU"},
                                                    {"functions", "Python function, outside ops"}};

std::string_view verdict_of(const TimeChange& change) {
  if (!change.stands_out()) return "same";
  return change.difference() > 0 ? "slower" : "faster";
}

std::span<const RowChange> top_of(std::span<const RowChange> rows, const Comparison& comparison) {
  return rows.first(std::min(rows.size(), comparison.options.top));
}

std::string size_text(double nanoseconds) {
  return text::duration(trace::Time(std::llround(std::abs(nanoseconds))));
}

std::string difference_text(const TimeChange& change) {
  return (change.difference() < 0 ? "-" : "+") + size_text(change.difference());
}

std::string percent_text(const TimeChange& change) {
  const std::optional<double> percent = change.percent();
  if (!percent) return "new";
  return *percent < 900 ? fmt::format("{:+.1f}%", *percent)
                        : fmt::format("{:.0f}x", change.after / change.before);
}

std::string change_text(const TimeChange& change) {
  return fmt::format("{}: {} -> {}, {} ({}), noise {}", verdict_of(change),
                     size_text(change.before), size_text(change.after), difference_text(change),
                     percent_text(change), change.noise ? size_text(*change.noise) : "unknown");
}

void add_compared_input(TextPage& page, std::string_view side, const std::filesystem::path& input,
                        const StepProfile& profile) {
  std::string steps = profile.steps == 0 ? "no steps" : "what follows the last whole step";
  if (!profile.numbers.empty())
    steps = fmt::format("{} of {}", text::grouped(profile.compared_steps()),
                        text::counted(profile.steps, "step"));
  if (profile.whole_run && profile.table_steps < profile.compared_steps())
    steps += fmt::format(", and the ops of {}", text::grouped(profile.table_steps));
  page.field(side, fmt::format("{}, {}", profile.label(input), steps));
  for (const collector::Diagnostic& diagnostic : profile.diagnostics)
    page.field("warning", diagnostic.message);
}

void add_step_changes(TextPage& page, const Comparison& comparison) {
  const StepChanges& step = comparison.changes.step;
  if (comparison.before.numbers.empty()) return page.field("run", change_text(step.typical));
  for (const KindChange& kind : comparison.changes.kinds) {
    page.field(
        name_of(kind.kind),
        fmt::format("{}, in {} and {} of like sizes", change_text(kind.typical),
                    text::grouped(kind.steps_before), text::counted(kind.steps_after, "step")));
  }
  if (const std::optional<trace::StepClass>& only = comparison.before.only) {
    page.field("only", fmt::format("the rest is of the {} steps whose size takes the most time",
                                   name_of(only->kind)));
  }
  if (!comparison.changes.has_like_steps)
    page.field("note", "the inputs have no steps of the same kind and size, so all are compared");
  page.field("step", change_text(step.typical) + ", in a typical step");
  page.field("mean", change_text(step.mean));
  page.field("tail",
             fmt::format("95th percentile {} -> {} ({}), slowest {} (#{}) -> {} (#{})",
                         size_text(step.tail.before), size_text(step.tail.after),
                         percent_text(step.tail), size_text(step.slowest.before),
                         step.slowest_before, size_text(step.slowest.after), step.slowest_after));
}

void add_rank_changes(TextPage& page, const Comparison& comparison) {
  if (comparison.ranks.size() < 2) return;
  std::vector<std::uint32_t> slow;
  for (const RankChange& rank : comparison.ranks) {
    if (rank.is_too_slow) slow.push_back(rank.rank);
  }
  page.field("ranks",
             fmt::format("{} compared, and {} over the limit; --rank N shows another",
                         comparison.ranks.size(), slow.empty() ? "none" : ranks_in_words(slow)));
}

void add_cells(TextPage& page, const auto&... cells) {
  page.line(fmt::format("{:>10} {:>8} {:>9} {:>9} {:>9} {:>13}  {}", cells...));
}

void add_change_row(TextPage& page, const TimeChange& time, const std::string& calls,
                    const std::string& name) {
  add_cells(page, difference_text(time), percent_text(time),
            time.noise ? size_text(*time.noise) : "?", size_text(time.before),
            size_text(time.after), calls, name);
}

void add_changed_parts(TextPage& page, std::span<const RowChange> parts, std::string_view title) {
  if (parts.empty()) return;
  page.line();
  add_cells(page, "change", "", "noise", "before", "after", "", title);
  for (const RowChange& part : parts) {
    // Inferred steps lie a tick of the clock apart.
    if (part.time.before + part.time.after < 10) continue;
    std::string name = part.name;
    std::ranges::replace(name, '_', ' ');
    add_change_row(page, part.time, std::string(verdict_of(part.time)), name);
  }
}

/// Samples do not count the calls of a function.
bool has_calls(const RowChange& row) {
  return row.calls_before + row.calls_after > 0;
}

void add_changed_rows(TextPage& page, const Comparison& comparison,
                      std::span<const RowChange> changed, std::string_view title) {
  page.line();
  if (changed.empty()) return page.line(fmt::format("By {}: no change stands out", title));
  add_cells(page, "change", "", "noise", "before", "after", "calls", title);
  const std::span<const RowChange> rows = top_of(changed, comparison);
  for (const RowChange& row : rows) {
    const auto calls = [](double mean) {
      return mean < 0.1 ? fmt::format("{:.1g}", mean) : fmt::to_string(std::round(mean * 10) / 10);
    };
    const bool calls_differ = calls(row.calls_before) != calls(row.calls_after);
    const std::string counts =
        (calls_differ ? calls(row.calls_before) + " -> " : "") + calls(row.calls_after);
    add_change_row(page, row.time, has_calls(row) ? counts : "", shortened(row.name));
  }
  if (changed.size() > rows.size())
    page.line(fmt::format("and {} more", changed.size() - rows.size()));
}

text::JsonObject& add_times(text::JsonObject& object, const TimeChange& change) {
  return object.add("before_ns", std::llround(change.before))
      .add("after_ns", std::llround(change.after))
      .add("change_ns", std::llround(change.difference()))
      .add("change_percent", change.percent());
}

text::JsonObject with_change(text::JsonObject object, const TimeChange& change) {
  return add_times(object.add("verdict", verdict_of(change)), change)
      .add("noise_ns", change.noise ? std::optional(std::llround(*change.noise)) : std::nullopt);
}

text::JsonObject& add_step_changes(text::JsonObject& object, const StepChanges& step) {
  text::JsonObject tail;
  text::JsonObject slowest;
  add_times(slowest, step.slowest)
      .add("before_step", step.slowest_before)
      .add("after_step", step.slowest_after);
  return object.add("step", with_change({}, step.typical).line())
      .add("mean", with_change({}, step.mean).line())
      .add("tail", add_times(tail, step.tail).line())
      .add("slowest", slowest.line());
}

text::JsonObject json_of_kind(const KindChange& kind) {
  return text::JsonObject()
      .add("kind", name_of(kind.kind))
      .add("steps_before", kind.steps_before)
      .add("steps_after", kind.steps_after)
      .add("step", with_change({}, kind.typical).line())
      .add("mean", with_change({}, kind.mean).line());
}

text::JsonObject json_of_part(const RowChange& row) {
  return with_change(text::JsonObject().add("name", row.name), row.time);
}

text::JsonObject json_of_row(const RowChange& row) {
  return json_of_part(row)
      .add("calls_before", text::only_if(has_calls(row), row.calls_before))
      .add("calls_after", text::only_if(has_calls(row), row.calls_after));
}

text::JsonObject json_of_rank(const RankChange& rank) {
  text::JsonObject object;
  return add_step_changes(object.add("rank", rank.rank).add("too_slow", rank.is_too_slow),
                          rank.step);
}

text::Json json_of_input(const std::filesystem::path& input, const StepProfile& profile) {
  return text::JsonObject()
      .add("input", input.string())
      .add("run", profile.run)
      .add("rank", profile.rank)
      .add("steps", profile.steps)
      .add("compared_steps", profile.compared_steps())
      .add("steps_with_ops", profile.numbers.empty() ? 0 : profile.table_steps)
      .add("problems", problems_json(profile.diagnostics))
      .block();
}

}  // namespace

bool Comparison::is_too_slow() const {
  return std::ranges::any_of(ranks, &RankChange::is_too_slow);
}

std::string diff_text(const Comparison& comparison) {
  const DiffOptions& options = comparison.options;
  const Changes& changes = comparison.changes;
  TextPage page;
  add_compared_input(page, "before", options.before, comparison.before);
  add_compared_input(page, "after", options.after, comparison.after);
  add_rank_changes(page, comparison);
  add_step_changes(page, comparison);
  for (const std::string& cause : comparison.lost) page.field("lost", cause);
  if (!changes.step.typical.noise)
    page.field("note", "noise shows only with two steps or more, so any change may be chance");
  const auto is_paused = [](const StepProfile& one) {
    return one.whole_run && one.whole_run->is_paused;
  };
  if (is_paused(comparison.before) != is_paused(comparison.after))
    page.field("note", "only one input was paused, and recording ops makes a step slower");
  if (changes.step.is_thinned)
    page.field("note",
               "a history is thinned, so only the mean is exact, and a limit holds only for that");
  if (comparison.before.whole_run.has_value() != comparison.after.whole_run.has_value())
    page.field(
        "note",
        "only one input's parts are from a history, which measures them a little differently");
  if (changes.has_ops && !changes.compares_modules) {
    page.field("note",
               "modules are not compared: one input has none, or numbers them as torch.profiler "
               "does");
  }
  add_changed_parts(page, changes.host_parts, "part of the mean step, on the host");
  add_changed_parts(page, changes.gpu_parts, "part of the mean step, on the GPU");
  add_changed_parts(page, changes.causes, "cause, in any part of the mean step");
  if (!changes.rare.empty())
    add_changed_rows(page, comparison, changes.rare,
                     "op, kernel or function that changed in few steps, mean");
  for (std::size_t table = 0; table < kDiffTables; ++table) {
    const bool has_rows =
        !comparison.before.tables[table].empty() || !comparison.after.tables[table].empty();
    if (has_rows && changes.compares(table))
      add_changed_rows(page, comparison, changes.tables[table], kDiffHeadings[table].title);
  }
  return page.text();
}

std::string diff_json(const Comparison& comparison) {
  const DiffOptions& options = comparison.options;
  const Changes& changes = comparison.changes;
  text::JsonObject all;
  all.add("before", json_of_input(options.before, comparison.before))
      .add("after", json_of_input(options.after, comparison.after));
  add_step_changes(all, changes.step)
      .add("kinds", text::json_rows(changes.kinds, json_of_kind))
      .add("only_kind", comparison.before.only
                            ? std::optional(name_of(comparison.before.only->kind))
                            : std::nullopt)
      .add("fail_above_percent", options.fail_above)
      .add("failed", comparison.is_too_slow() || !comparison.lost.empty())
      .add("lost", comparison.lost)
      .add("ranks", text::json_rows(comparison.ranks, json_of_rank))
      .add("parts", text::json_rows(changes.host_parts, json_of_part))
      .add("gpu_parts", text::json_rows(changes.gpu_parts, json_of_part))
      .add("causes", text::json_rows(changes.causes, json_of_part))
      .add("rare", text::json_rows(top_of(changes.rare, comparison), json_of_row))
      .add("modules_compared", changes.compares_modules);
  for (std::size_t table = 0; table < kDiffTables; ++table) {
    all.add(kDiffHeadings[table].field,
            text::json_rows(top_of(changes.tables[table], comparison), json_of_row));
  }
  return all.block().text() + '\n';
}

}  // namespace optap::tools
