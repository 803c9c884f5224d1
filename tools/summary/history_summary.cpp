#include "tools/summary/history_summary.hpp"

#include <fmt/chrono.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ctime>
#include <map>

#include "formats/base/units.hpp"
#include "tools/analysis/base/top_k.hpp"
#include "tools/analysis/history/incidents.hpp"
#include "tools/summary/json.hpp"
#include "tools/summary/text.hpp"

namespace optap::tools {
namespace {

using capture::HistoryRow;
using capture::Incident;
using capture::IncidentKind;
using capture::IncidentThread;

std::string_view kind_of(const Incident& incident) {
  return capture::kIncidentKinds[static_cast<std::size_t>(incident.kind)];
}

std::string time_of(const Incident& incident) {
  const std::time_t seconds = std::chrono::floor<std::chrono::seconds>(incident.unix_time).count();
  return fmt::format("{:%F %T} UTC", fmt::gmtime(seconds));
}

/// A step that has not ended is in no span, but follows one.
bool has_ops_of(const collector::StepSpans& spans, const Incident& incident) {
  const bool is_unfinished = incident.kind == IncidentKind::crash || !incident.is_over;
  return holds_step(spans, incident.step - (is_unfinished && incident.step > 0 ? 1 : 0));
}

void add_hung_threads(TextPage& page, const Incident& incident) {
  constexpr std::size_t kMostThreads = 4;
  constexpr std::size_t kMostFrames = 5;
  std::vector<IncidentThread> shown = incident.threads;
  // The rank that the others wait for comes first.
  std::ranges::stable_partition(shown, [&](const IncidentThread& one) {
    return incident.rank && one.rank == *incident.rank + 1U && one.tid == one.pid;
  });
  shown.resize(std::min(shown.size(), kMostThreads));
  for (const IncidentThread& thread : shown) {
    page.line(fmt::format("   Thread {} ({}){}{}{}", thread.tid, thread.name,
                          thread.rank != 0 ? fmt::format(" of rank {}", thread.rank - 1) : "",
                          thread_state_text(thread.state),
                          thread.op.empty() ? "" : ", in " + shortened(thread.op)));
    const std::span frames =
        std::span(thread.stack).last(std::min(thread.stack.size(), kMostFrames));
    for (auto frame = frames.rbegin(); frame != frames.rend(); ++frame) {
      page.line("     " +
                line_text({frame->file, static_cast<std::uint32_t>(frame->line), frame->function}));
    }
  }
  if (incident.threads.size() > shown.size()) {
    page.line(fmt::format("   and {} (--json)",
                          text::counted(incident.threads.size() - shown.size(), "more stack")));
  }
}

text::JsonObject hung_thread_json(const IncidentThread& thread) {
  const auto frame_json = [](const capture::IncidentFrame& frame) {
    return line_json({frame.file, static_cast<std::uint32_t>(frame.line), frame.function});
  };
  return text::JsonObject()
      .add("pid", thread.pid)
      .add("rank", text::only_if(thread.rank != 0, thread.rank - 1))
      .add("tid", thread.tid)
      .add("name", thread.name)
      .add("state", text::only_if(!thread.state.empty(), thread.state))
      .add("op", text::only_if(!thread.op.empty(), thread.op))
      .add("alike", thread.alike)
      .add("stack", text::json_rows(thread.stack, frame_json));
}

/// Writes the JSON of steps. There may be millions, and a tree for each would take seconds.
class StepJsonWriter {
 public:
  std::string_view write(const StepRow& step) {
    out_.clear();
    put_number("{\"number\": ", static_cast<std::int64_t>(step.number));
    put_number(", \"duration_ns\": ", step.length.count());
    const std::string_view kind = name_of(step.form.kind);
    put(kind.empty() ? ", \"kind\": null" : ", \"kind\": \"");
    put(kind);
    put_count(kind.empty() ? ", \"tokens\": " : "\", \"tokens\": ", step.form.tokens);
    put_count(", \"batch\": ", step.form.batch);
    put_parts(", \"host\": ", kHostParts, &step.host);
    put_parts(", \"gpu\": ", kGpuParts, step.gpu);
    put_parts(", \"other\": ", kCauseParts, step.other);
    if (step.evaluation) {
      put_number(", \"evaluation_ns\": ", step.evaluation->count());
    } else {
      put(", \"evaluation_ns\": null");
    }
    // The counted causes stand together.
    const auto first = static_cast<std::size_t>(trace::kCountedCauses.front());
    put_parts(", \"causes\": ", kCauseParts, step.causes ? &*step.causes : nullptr, first,
              first + trace::kCountedCauses.size());
    put_number(", \"count\": ", static_cast<std::int64_t>(step.count));
    put(step.has_ops ? ", \"has_ops\": true}" : ", \"has_ops\": false}");
    return {out_.data(), out_.size()};
  }

 private:
  void put(std::string_view text) { out_.append(text); }
  void put_number(std::string_view before, std::int64_t number) {
    const fmt::format_int digits(number);
    put(before);
    put({digits.data(), digits.size()});
  }

  void put_count(std::string_view before, std::uint32_t count) {
    if (count > 0) return put_number(before, count);
    put(before);
    put("null");
  }

  template <class Times>
  void put_parts(std::string_view before, std::span<const std::string_view> names,
                 const Times* times, std::size_t first = 0, std::size_t end = SIZE_MAX) {
    put(before);
    if (times == nullptr) return put("null");
    for (std::size_t part = first; part < std::min(end, names.size()); ++part) {
      put(part == first ? "{\"" : ", \"");
      put(names[part]);
      put_number("_ns\": ", (*times)[part].count());
    }
    put("}");
  }

  fmt::memory_buffer out_;
};

StepRow read_step(const Analysis& analysis, std::size_t index) {
  const Breakdown& breakdown = analysis.breakdown;
  const bool is_sampled = !breakdown.other.empty();
  return {.number = analysis.steps.steps[index].number,
          .begin = analysis.steps.steps[index].begin,
          .length = analysis.steps.steps[index].length,
          .form = analysis.steps.steps[index].form,
          .host = breakdown.steps.at(index).host,
          .gpu = breakdown.device ? &breakdown.steps[index].gpu : nullptr,
          .other = is_sampled ? &breakdown.other[index] : nullptr,
          .causes = is_sampled ? std::optional(breakdown.causes[index]) : std::nullopt,
          .evaluation = breakdown.evaluation.empty() ? trace::Time{} : breakdown.evaluation[index]};
}

StepRow stored_step(const StepHistory& history, const HistoryRow& stored) {
  HistoryRow mean = stored;
  mean.length = stored.mean();
  return {.number = stored.first,
          .count = stored.count,
          .length = mean.length,
          .has_ops = history.has_ops(stored),
          .form = {history.source == collector::StepSource::optimizer ? trace::StepKind::train
                                                                      : stored.kind},
          .host = mean.parts(),
          .causes = text::only_if(stored.has(HistoryRow::kSampled), mean.causes())};
}

}  // namespace

void add_incidents(TextPage& page, const Summary& summary) {
  std::vector<const Incident*> shown;
  shown.reserve(summary.incidents.size());
  for (const Incident& incident : summary.incidents) shown.push_back(&incident);
  keep_top(shown, summary.job.top, &Incident::severity);
  if (shown.empty()) return;
  std::ranges::sort(shown);
  const auto is_hang = [](const Incident* one) { return one->kind == IncidentKind::hang; };
  const collector::StepSpans spans = summary.stats.steps_with_ops();
  page.line("Incidents");
  for (auto one = shown.begin(); one != shown.end(); ++one) {
    const Incident& incident = **one;
    page.line(fmt::format("-  {} in {}{}, {}", kind_of(incident),
                          collector::steps_in_words({{incident.step, incident.last_step}}),
                          incident.rank && summary.job.job.is_distributed()
                              ? fmt::format(" of rank {}", *incident.rank)
                              : "",
                          time_of(incident)));
    if (const auto line = line_of(incident)) page.line("   at " + line_text(*line));
    std::string text = describe(incident);
    if (incident.window) text += fmt::format(" Window {} was opened for it.", *incident.window);
    if (summary.history && has_ops_of(spans, incident)) text += " Its ops are kept.";
    page.paragraph("   ", text);
    if (is_hang(*one) && std::none_of(one + 1, shown.end(), is_hang))
      add_hung_threads(page, incident);
  }
  if (const std::size_t more = summary.incidents.size() - shown.size(); more > 0)
    page.line(fmt::format("and {} (--top, --json)", text::counted(more, "lesser incident")));
  page.line();
}

text::Json incidents_json(const Summary& summary) {
  const collector::StepSpans spans = summary.stats.steps_with_ops();
  return text::json_rows(summary.incidents, [&](const Incident& incident) {
    const bool is_crash = incident.kind == IncidentKind::crash;
    const bool has_cause = !incident.cause.empty();
    return text::JsonObject()
        .add("kind", kind_of(incident))
        .add("step", incident.step)
        .add("last_step", incident.last_step)
        .add("end_step", incident.end_step)
        .add("rank", incident.rank)
        .add("time", time_of(incident))
        .add("message", describe(incident))
        .add("duration_ns", text::only_if(!is_crash, incident.length))
        .add("usual_ns", text::only_if(!is_crash, incident.usual))
        .add("is_over", incident.is_over)
        .add("cause", text::only_if(has_cause && !is_crash, incident.cause))
        .add("exception", text::only_if(has_cause && is_crash, incident.cause))
        .add("source", source_json(line_of(incident)))
        .add("has_ops", has_ops_of(spans, incident))
        .add("window", incident.window)
        .add("threads", text::json_rows(incident.threads, hung_thread_json))
        .add("more_threads", incident.more_threads);
  });
}

void add_history_notes(TextPage& page, const Summary& summary) {
  const StepHistory& history = *summary.history;
  page.field("", history.with_ops.empty()
                     ? "no step has its ops"
                     : "ops are kept for " + collector::steps_in_words(history.with_ops));
  if (!summary.stats.unread.empty()) {
    page.field("", fmt::format("the tables of ops cover {} of those; --steps A:B reads any others",
                               text::grouped(summary.analysis.steps.steps.size())));
  }
  if (history.is_thinned())
    page.field("",
               "the history is thinned: apart from outliers, it has the means of several steps");
  if (history.is_thinned() && history.has_calls && !summary.analysis.kinds.by_kind.empty())
    page.field("", "the figures for kinds of steps are of those whose ops were read");
}

text::Json history_json(const Summary& summary) {
  const StepHistory& history = *summary.history;
  const capture::HistorySum& sum = history.measured;
  const CauseParts causes = sum.causes.divided_by(sum.count);
  text::JsonObject counted;
  for (const CausePart cause : trace::kCountedCauses)
    counted.add(fmt::format("{}_ns", trace::name_of(cause)), causes.of(cause));
  const auto span_json = [](const auto& span) {
    return text::JsonObject().add("first", span.first).add("last", span.second);
  };
  return text::JsonObject()
      .add("steps", history.steps)
      .add("read_steps", summary.analysis.steps.steps.size())
      .add("is_thinned", history.is_thinned())
      .add("slowest_step", history.slowest.number)
      .add("slowest_ns", history.slowest.length)
      .add("host", parts_json(kHostParts, sum.parts.divided_by(sum.count)))
      .add("causes", text::only_if(sum.is_sampled(), counted.line()))
      .add("with_ops", text::json_rows(history.with_ops, span_json))
      .block();
}

void for_each_step_json(const Summary& summary, std::size_t most,
                        const std::function<void(std::string_view)>& take) {
  StepJsonWriter writer;
  for_each_step(summary, most, [&](const StepRow& step) { take(writer.write(step)); });
}

void for_each_step(const Summary& summary, std::size_t most,
                   const std::function<void(const StepRow&)>& take) {
  const Analysis& analysis = summary.analysis;
  const std::vector<StepTime>& steps = analysis.steps.steps;
  if (!summary.history) {
    for (std::size_t index = 0; index < std::min(most, steps.size()); ++index)
      take(read_step(analysis, index));
    return;
  }
  std::map<std::uint64_t, std::size_t> indices;
  for (const StepTime& step : steps) indices.emplace(step.number, &step - steps.data());
  const std::vector<HistoryRow>& rows = summary.history->rows;
  for (const HistoryRow& row : std::span(rows).first(std::min(most, rows.size()))) {
    take(row.has(StepHistory::kRead) ? read_step(analysis, indices.at(row.first))
                                     : stored_step(*summary.history, row));
  }
}

std::string incidents_in_words(std::span<const IncidentKind> kinds) {
  std::vector<std::string> counts;
  for (std::size_t kind = 0; kind < std::size(capture::kIncidentKinds); ++kind) {
    const auto count =
        static_cast<std::uint64_t>(std::ranges::count(kinds, static_cast<IncidentKind>(kind)));
    if (count > 0) counts.push_back(text::counted(count, capture::kIncidentKinds[kind]));
  }
  return fmt::format("incidents: {}", fmt::join(counts, ", "));
}

}  // namespace optap::tools
