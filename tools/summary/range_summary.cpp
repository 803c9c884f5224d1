#include "tools/summary/range_summary.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "formats/base/units.hpp"
#include "tools/summary/json.hpp"
#include "tools/summary/serving_summary.hpp"
#include "tools/summary/text.hpp"

namespace optap::tools {
namespace {

using text::duration;
using text::only_if;

std::string longest_op_text(const RangeWork& work) {
  return fmt::format("{} in {}", duration(work.longest),
                     shortened(work.call->op->name + ' ' + shapes_text(work.call->inputs), 80));
}

/// Returns words on the cause, or nothing if it is not known.
std::string cause_text(const SlowRange& range) {
  const RangeWork& work = range.work;
  if (range.cause == "more_ops")
    return fmt::format("more ops than usual, {} in all", text::grouped(work.ops));
  if (range.cause == "shapes" && work.call) return "larger tensors, " + longest_op_text(work);
  if (range.cause == "ops" && work.call) return longest_op_text(work);
  constexpr std::pair<CausePart, std::string_view> kWords[] = {
      {CausePart::garbage_collection, "in garbage collection"},
      {CausePart::gil, "waiting for the GIL"},
      {CausePart::cpu_wait, "waiting for a CPU"},
      {CausePart::blocked, "blocked"},
      {CausePart::python, "in Python"}};
  for (const auto& [cause, words] : kWords) {
    if (range.cause == name_of(cause))
      return fmt::format("{} {}", duration(range.causes.of(cause)), words);
  }
  return "";
}

void add_slow_range(TextPage& page, const RangeRow& row, const SlowRange& range) {
  std::string text = range.name != row.name ? shortened(range.name, 60) : "";
  if (!range.arguments.empty()) text += (text.empty() ? "" : " ") + shortened(range.arguments, 60);
  if (range.step) text += fmt::format("{}step {}", text.empty() ? "" : ", ", *range.step);
  if (const std::string cause = cause_text(range); !cause.empty())
    text += (text.empty() ? "" : ": ") + cause;
  if (range.line) text += ", at " + findings::file_and_line(range.line->own);
  page.line(fmt::format("{:>50}    {}", duration(range.length), text));
}

text::JsonObject slow_range_json(const SlowRange& range) {
  const RangeWork& work = range.work;
  std::optional<text::Json> longest;
  if (work.call && !range.shares_thread) {
    longest = text::JsonObject()
                  .add("name", work.call->op->name)
                  .add("inputs", shapes_text(work.call->inputs))
                  .add("duration_ns", work.longest)
                  .line();
  }
  constexpr auto kCauses = static_cast<std::size_t>(CausePart::compiling);
  const std::string message = cause_text(range);
  return text::JsonObject()
      .add("name", range.name)
      .add("arguments", only_if(!range.arguments.empty(), range.arguments))
      .add("duration_ns", range.length)
      .add("pid", range.pid)
      .add("tid", range.tid)
      .add("step", range.step)
      .add("cause", only_if(!range.cause.empty(), range.cause))
      .add("message", only_if(!message.empty(), message))
      .add("source", source_json(range.line ? std::optional(range.line->own) : std::nullopt))
      .add("causes", only_if(range.is_sampled,
                             parts_json(std::span(kCauseParts).first(kCauses), range.causes)))
      .add("in_ops_ns", only_if(!range.shares_thread, work.time))
      .add("longest_op", longest);
}

}  // namespace

void add_ranges(TextPage& page, std::span<const RangeRow> ranges) {
  constexpr std::size_t kMostShownInstances = 3;
  if (ranges.empty()) return;
  const auto line = [&](const auto&... cells) {
    page.line(fmt::format("{:>10} {:>9} {:>9} {:>9} {:>9}  {}", cells...));
  };
  page.line();
  line("Count", "Median", "p90", "p99", "Slowest", "Range, and its slow instances");
  for (const RangeRow& row : ranges) {
    const Percentiles& lengths = row.lengths;
    line(text::grouped(row.count), duration(lengths.p50), duration(lengths.p90),
         duration(lengths.p99), duration(lengths.max), shortened(row.name));
    for (const SlowRange& range :
         std::span(row.slowest).first(std::min(row.slowest.size(), kMostShownInstances))) {
      if (capture::is_outlier(range.length - lengths.p50, lengths.p50,
                              std::chrono::milliseconds(5)))
        add_slow_range(page, row, range);
    }
  }
}

text::Json ranges_json(std::span<const RangeRow> ranges) {
  return text::json_rows(ranges, [](const RangeRow& row) {
    return with_percentiles(text::JsonObject().add("name", row.name).add("count", row.count),
                            row.lengths)
        .add("total_ns", row.total)
        .add("slowest", text::json_rows(row.slowest, slow_range_json));
  });
}

}  // namespace optap::tools
