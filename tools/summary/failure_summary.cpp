#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "formats/base/units.hpp"
#include "tools/summary/json.hpp"
#include "tools/summary/text.hpp"

namespace optap::tools {
namespace {

constexpr std::size_t kShownEndings = 4;
constexpr std::size_t kMostEndings = 64;
constexpr std::size_t kShownOpenOps = 4;
constexpr std::string_view kOutcomes[] = {"ended", "raised", "unfinished"};

struct ListedEnding {
  const RankFailure* rank = nullptr;
  const ThreadEnding* thread = nullptr;
};

std::vector<ListedEnding> endings_of(const Failure& failure) {
  std::vector<ListedEnding> endings;
  for (const RankFailure& rank : failure.ranks) {
    for (const ThreadEnding& thread : rank.threads) endings.push_back({&rank, &thread});
  }
  return endings;
}

std::string status_text(const Failure& failure) {
  if (failure.wait_status.value_or(0) != 0) return ending_of(failure.wait_status.value_or(0));
  const std::vector<ListedEnding> endings = endings_of(failure);
  const ThreadEnding first = endings.empty() ? ThreadEnding{} : *endings[0].thread;
  std::string words = "the main process was killed, or left by _exit or exec";
  if (first.exception) words = "the main process had an uncaught exception";
  if (first.exit && first.exit->has_exited != 0)
    words = fmt::format("the main process ended with exit status {}", first.exit->status);
  return failure.wait_status ? words + ", though the command's status was 0" : words;
}

std::string call_text(const FinalOp& op) {
  return shortened(op.inputs.empty() ? op.name : fmt::format("{}({})", op.name, op.inputs), 160);
}

std::string source_text(const FinalOp& op) {
  if (!op.line) return op.backward ? " in a backward pass" : "";
  return fmt::format(" {} {}", op.backward ? "in the backward pass of" : "at", line_text(*op.line));
}

std::string thread_text(const ThreadEnding& ending) {
  std::string words = ending.rank ? fmt::format("Rank {}", *ending.rank) : "The main process";
  if (!ending.is_main_process) {
    words = fmt::format("Process {}{}", ending.pid,
                        ending.rank ? fmt::format(" of rank {}", *ending.rank) : "");
  }
  if (ending.tid != ending.pid) words += fmt::format(", thread {}", ending.tid);
  if (!ending.step) return words;
  return words + (ending.is_step_whole ? fmt::format(", in step {}", *ending.step)
                                       : fmt::format(", after step {}", *ending.step - 1));
}

std::string raise_text(const FinalRaise& raised) {
  const std::string op = call_text(raised.op);
  const std::string source = source_text(raised.op);
  if (raised.link == RaiseLink::same) return fmt::format("{} raised it{}", op, source);
  if (raised.link == RaiseLink::context)
    return fmt::format("it followed an exception that {} raised{}", op, source);
  return fmt::format("{} raised{}, {}{} before the end; the job may have caught that", op, source,
                     raised.lacks_later_ops ? "at least " : "",
                     text::counted(raised.later_ops, "op"));
}

/// The report shows the same sentences.
std::vector<std::string> facts_of(const ListedEnding& listed) {
  const ThreadEnding& ending = *listed.thread;
  std::vector<std::string> facts;
  if (const std::optional<FinalException>& exception = ending.exception) {
    const std::optional<SourceLocation>& line = exception->line;
    facts.push_back(fmt::format("uncaught {}{}{}", shortened(exception->type),
                                line ? " at " + line_text(line->own) : "",
                                line && line->library ? ", in " + line_text(*line->library) : ""));
  }
  if (const std::optional<FinalRaise>& raised = ending.raised) {
    facts.push_back(raise_text(*raised));
    if (raised->innermost) facts.push_back("  from " + call_text(*raised->innermost));
  }
  const std::span open =
      std::span(ending.inside).last(std::min(ending.inside.size(), kShownOpenOps));
  for (auto op = open.rbegin(); op != open.rend(); ++op) {
    facts.push_back(fmt::format("{} {}{}", op == open.rbegin() ? "was inside" : "  within",
                                call_text(*op), source_text(*op)));
  }
  const bool has_cause = !facts.empty();
  if (listed.rank->cut_short && ending.is_main_process)
    facts.push_back("the capture does not reach its end: " + *listed.rank->cut_short);
  if (ending.rank && ending.is_main_process && ending.tid == ending.pid && ending.exit &&
      !ending.exception && !listed.rank->cut_short) {
    facts.push_back(ending.exit->has_exited != 0
                        ? fmt::format("ended with exit status {}", ending.exit->status)
                        : "was killed, or left by _exit or exec");
  }
  if (!has_cause && !ending.last_ops.empty()) {
    const FinalOp& last = ending.last_ops.back();
    facts.push_back(
        fmt::format("its last op on record is {}{}", shortened(last.name), source_text(last)));
  }
  return facts;
}

std::string_view heading_of_ops(const ListedEnding& listed) {
  const std::optional<FinalRaise>& raised = listed.thread->raised;
  if (raised && raised->link != RaiseLink::none) return "Last ops up to that one";
  return listed.rank->cut_short ? "Last ops on record" : "Last ops before the end";
}

void add_last_ops(TextPage& page, const ListedEnding& listed) {
  const std::vector<FinalOp>& ops = listed.thread->last_ops;
  if (ops.empty()) return;
  std::size_t width = 0;
  for (const FinalOp& op : ops) width = std::max(width, call_text(op).size());
  page.field("", fmt::format("{}, oldest first:", heading_of_ops(listed)));
  for (const FinalOp& op : ops) {
    page.field("",
               fmt::format("  {:<{}} {}{}", call_text(op), std::min<std::size_t>(width, 60),
                           source_text(op), op.outcome == OpOutcome::raised ? "  <- raised" : ""));
  }
}

text::JsonObject final_op_json(const FinalOp& op) {
  return text::JsonObject()
      .add("name", op.name)
      .add("inputs", op.inputs)
      .add("source", source_json(op.line))
      .add("backward", op.backward)
      .add("outcome", kOutcomes[static_cast<std::size_t>(op.outcome)]);
}

text::Json exception_json(const FinalException& exception) {
  const SourceLocation location = exception.line.value_or(SourceLocation{});
  return text::JsonObject()
      .add("type", exception.type)
      .add("source", source_json(text::only_if(exception.line.has_value(), location.own)))
      .add("library_source", source_json(location.library))
      .add("stack", text::json_rows(exception.stack, line_json))
      .block();
}

text::Json raise_json(const FinalRaise& raised) {
  constexpr std::string_view kLinks[] = {"none", "context", "same"};
  return final_op_json(raised.op)
      .add("innermost",
           raised.innermost ? std::optional(final_op_json(*raised.innermost).line()) : std::nullopt)
      .add("link", kLinks[static_cast<std::size_t>(raised.link)])
      .add("later_ops", raised.later_ops)
      .line();
}

text::Json ending_json(const ListedEnding& listed) {
  const ThreadEnding& ending = *listed.thread;
  const wire::ExitStatus exit = ending.exit.value_or(wire::ExitStatus{});
  return text::JsonObject()
      .add("title", thread_text(ending))
      .add("facts", facts_of(listed))
      .add("rank", ending.rank)
      .add("pid", ending.pid)
      .add("tid", ending.tid)
      .add("main", ending.is_main_process)
      .add("exit_status", text::only_if(exit.has_exited != 0, exit.status))
      .add("step", ending.step)
      .add("reaches_end", !listed.rank->cut_short)
      .add("exception",
           ending.exception ? std::optional(exception_json(*ending.exception)) : std::nullopt)
      .add("raised", ending.raised ? std::optional(raise_json(*ending.raised)) : std::nullopt)
      .add("inside", text::json_rows(ending.inside, final_op_json))
      .add("last_ops", text::json_rows(ending.last_ops, final_op_json))
      .block();
}

}  // namespace

void add_failure(TextPage& page, const Failure& failure) {
  page.field("Failed", status_text(failure));
  const std::vector<ListedEnding> endings = endings_of(failure);
  for (std::size_t index = 0; index < std::min(endings.size(), kShownEndings); ++index) {
    const std::vector<std::string> facts = facts_of(endings[index]);
    if (facts.empty()) continue;
    page.field("", thread_text(*endings[index].thread) + ':');
    for (const std::string& fact : facts) page.field("", "  " + fact);
    if (index == 0) add_last_ops(page, endings[index]);
  }
  if (endings.size() > kShownEndings)
    page.field("", fmt::format("and {} more (--json)", endings.size() - kShownEndings));
  if (!endings.empty() && !endings[0].rank->cut_short) {
    if (const std::optional<std::uint64_t> step = endings[0].thread->step)
      page.field("", fmt::format("To read only the end, add: --steps {}:", *step));
  }
  page.line();
}

text::Json failure_json(const Failure& failure) {
  const std::vector<ListedEnding> endings = endings_of(failure);
  const auto rows = std::span(endings).first(std::min(endings.size(), kMostEndings));
  return text::JsonObject()
      .add("message", status_text(failure))
      .add("threads", text::json_rows(rows, ending_json))
      .add("more_threads", endings.size() - rows.size())
      .block();
}

}  // namespace optap::tools
