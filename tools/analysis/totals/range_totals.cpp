#include "tools/analysis/totals/range_totals.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "tools/analysis/base/series.hpp"
#include "tools/analysis/base/top_k.hpp"
#include "tools/analysis/totals/range_names.hpp"
#include "tools/terminal/text_page.hpp"

namespace optap::tools {
namespace {

using trace::Time;

constexpr std::size_t kSlowestRanges = 5;
// These bound the memory.
constexpr std::size_t kMostRangeGroups = 1000;
constexpr std::size_t kMostNamesInGroup = 16;
constexpr std::size_t kLongestRangeText = 500;
constexpr std::size_t kMostOpenRanges = 1 << 16;
constexpr std::size_t kMostRangeEvidence = 1 << 15;
/// Samples and stalls come in order but for this much.
constexpr std::chrono::seconds kEvidenceDelay{2};

std::string arguments_text(std::span<const trace::Argument> arguments,
                           std::span<const trace::Value> inputs) {
  std::vector<std::string> parts;
  for (const trace::Value& input : inputs) {
    if (const auto* const text = std::get_if<trace::Text>(&input.is)) parts.push_back(text->bytes);
  }
  for (const trace::Argument& argument : arguments) {
    std::visit(
        [&](const auto& value) { parts.push_back(fmt::format("{}={}", argument.name, value)); },
        argument.value);
  }
  return shortened(fmt::format("{}", fmt::join(parts, ", ")), kLongestRangeText);
}

/// Tells whether a range is inside another of its row, as a request is in one that awaits.
bool is_in_its_like(const trace::Op& range) {
  const std::string& name = range.call->op->name;
  return std::ranges::any_of(range.ancestors, [&](const trace::Ancestor& outer) {
    const std::string& other = outer.call->op->name;
    return name.compare(0, 1, other, 0, 1) == 0 &&
           NamePattern(name).text == NamePattern(other).text;
  });
}

/// A range has only the frames that stay around all that runs in it.
bool has_awaited(const trace::Op& range) {
  return range.cause.stack && range.cause.stack->file.find("/asyncio/") != std::string::npos;
}

}  // namespace

void RangeWork::add(const RangeWork& more) {
  ops += more.ops;
  flops += more.flops;
  time += more.time;
  if (more.longest <= longest) return;
  longest = more.longest;
  call = more.call;
  stack = more.stack;
}

void RangeTotals::on_process(const trace::Process& process) {
  process_ = process;
}

void RangeTotals::add_operator(const trace::Op& op, double flops) {
  const auto range = std::find_if(op.ancestors.rbegin(), op.ancestors.rend(),
                                  [](const auto& one) { return one.call->may_be_range(); });
  if (range == op.ancestors.rend()) return;
  if (open_.size() == kMostOpenRanges) open_.clear();
  RangeWork& work = open_[range->id];
  work.flops += flops;
  if (range != op.ancestors.rbegin() || op.call->async) return;
  const Time length = op.end - op.begin;
  ++work.ops;
  work.time += length;
  if (length > work.longest)
    work.add({.longest = length, .call = op.call, .stack = op.cause.blamed()});
}

void RangeTotals::add_range(const trace::Op& op, const OpClass& op_class) {
  SlowRange range{.tid = op.thread.tid, .begin = op.begin, .length = op.end - op.begin};
  if (const auto found = open_.find(op.id); found != open_.end()) {
    range.work = found->second;
    open_.erase(found);
    if (!op.ancestors.empty() && op.ancestors.back().call->may_be_range())
      open_[op.ancestors.back().id].add(range.work);
  }
  // Ranges that end out of order belong to coroutines, each of which has seen the others' ops.
  if (op.overlaps && !op.call->async) interleaved_[range.tid] = op.end;
  if (is_in_its_like(op)) interleaved_[range.tid] = std::max(interleaved_[range.tid], op.begin);
  const auto interleaved = interleaved_.find(range.tid);
  range.shares_thread = op.call->async || &op.end_thread != &op.thread || has_awaited(op) ||
                        (interleaved != interleaved_.end() && interleaved->second > op.begin);
  if (op.unfinished || op.straddles != trace::Straddles::none || op_class.traces ||
      op.call->op->role == trace::Role::step)
    return;
  add(op.call->op->name, range,
      [&] { return arguments_text(op.arguments, op.call->inputs.values()); });
}

void RangeTotals::on_slice(const trace::TrackEvent& slice) {
  add(slice.name,
      {.tid = slice.tid,
       .begin = slice.begin,
       .length = slice.end - slice.begin,
       .shares_thread = true},
      [&] { return arguments_text(slice.arguments, {}); });
}

RangeTotals::Group& RangeTotals::group_of(std::string_view name) {
  NamePattern pattern(name);
  if (groups_.size() >= kMostRangeGroups && !groups_.contains(pattern.text))
    pattern.text = "(other names)";
  const auto [entry, is_new] = groups_.try_emplace(std::move(pattern.text));
  Group& group = entry->second;
  if (is_new) group.first_name = name;
  group.has_several_names |= name != group.first_name;
  group.has_ids |= pattern.has_long_id ||
                   (group.by_name.size() == kMostNamesInGroup && !group.by_name.contains(name));
  if (group.has_ids) group.by_name.clear();
  return group;
}

template <class Describe>
void RangeTotals::add(std::string_view whole_name, const SlowRange& range,
                      const Describe& describe) {
  const std::string name = shortened(whole_name, kLongestRangeText);
  Group& group = group_of(name);
  InstancePtr instance;
  for (Total* const total : {&group.all, group.has_ids ? nullptr : &group.by_name[name]}) {
    if (total == nullptr) continue;
    total->lengths.add(range.length);
    total->in_ops.add(range.work.time);
    total->ops += static_cast<double>(range.work.ops);
    total->flops += range.work.flops;
    std::vector<InstancePtr>& slowest = total->slowest;
    if (slowest.size() == kSlowestRanges && slowest.back()->length >= range.length) continue;
    if (!instance) instance = std::make_shared<Instance>(Instance{range});
    slowest.push_back(instance);
    keep_top(slowest, kSlowestRanges, [](const InstancePtr& one) { return one->length; });
  }
  if (!instance) return;

  instance->name = name;
  instance->arguments = describe();
  instance->pid = process_.pid;
  if (process_.is_main && steps_.has_steps()) {
    steps_.follow_thread(range.tid);
    steps_.spread(range.begin, range.begin + range.length, [&](std::size_t step, Time /*part*/) {
      const StepTime& one = times_.steps[step];
      if (!instance->step && (one.tid == 0 || one.tid == range.tid)) instance->step = one.number;
    });
  }
  for (const CauseSpan& evidence : std::views::reverse(recent_)) {
    if (evidence.end < range.begin - kEvidenceDelay) break;
    apply(evidence, *instance);
  }
  if (unsettled_.size() == unsettled_.capacity())
    std::erase_if(unsettled_, [](const auto& one) { return one.expired(); });
  unsettled_.push_back(instance);
}

void RangeTotals::on_sample(const trace::ThreadSample& sample) {
  const auto add = [&](trace::CausePart cause, Time time) {
    add_evidence({sample.thread.tid, sample.begin, sample.end, cause, time, sample.stack});
  };
  if (sample.runnable > Time{}) add(trace::CausePart::cpu_wait, sample.runnable);
  if (sample.in_operator || sample.wait == trace::Wait::gil) {
    add(trace::CausePart::unknown, {});
  } else if (sample.wait == trace::Wait::none) {
    add(trace::CausePart::python, sample.running);
  } else {
    add(trace::CausePart::blocked, sample.asleep);
  }
}

// A collection stops every thread that needs the GIL.
void RangeTotals::on_stall(const trace::Stall& stall) {
  const bool is_gil = stall.kind == trace::Stall::Kind::gil;
  add_evidence({is_gil ? stall.thread.tid : 0, stall.begin, stall.end,
                is_gil ? trace::CausePart::gil : trace::CausePart::garbage_collection,
                stall.end - stall.begin, stall.stack});
}

void RangeTotals::add_evidence(CauseSpan evidence) {
  std::erase_if(unsettled_, [&](const std::weak_ptr<Instance>& one) {
    const InstancePtr instance = one.lock();
    if (!instance) return true;
    apply(evidence, *instance);
    const bool is_over = evidence.tid == instance->tid &&
                         evidence.begin > instance->begin + instance->length + kEvidenceDelay;
    if (is_over) settle(*instance);
    return is_over;
  });
  if (recent_.size() == kMostRangeEvidence) recent_.pop_front();
  recent_.push_back(std::move(evidence));
}

void RangeTotals::apply(const CauseSpan& evidence, Instance& instance) {
  const Time overlap = std::min(evidence.end, instance.begin + instance.length) -
                       std::max(evidence.begin, instance.begin);
  if (overlap <= Time{} || (evidence.tid != 0 && evidence.tid != instance.tid)) return;
  instance.is_sampled = true;
  const Time time = std::clamp(scaled(evidence.time, ratio(overlap, evidence.end - evidence.begin)),
                               Time{}, overlap);
  instance.causes.of(evidence.cause) += time;
  Instance::Stretch& longest = instance.longest[static_cast<std::size_t>(evidence.cause)];
  if (time > longest.time && evidence.stack) longest = {time, evidence.stack};
}

void RangeTotals::settle(Instance& instance) const {
  using enum trace::CausePart;
  for (Instance::Stretch& stretch : instance.longest)
    stretch.line = SourceLocation::of(process_.sources, std::exchange(stretch.stack, nullptr));
  instance.op_line = SourceLocation::of(process_.sources, std::exchange(instance.work.stack, {}));
  // The thread has either run the collection or waited for it.
  const Time awaited = std::min(instance.causes.of(gil), instance.causes.of(garbage_collection));
  instance.causes.of(gil) -= awaited;
  instance.causes.of(python) -=
      std::min(instance.causes.of(python), instance.causes.of(garbage_collection) - awaited);
}

void RangeTotals::on_process_end() {
  for (const auto& one : std::exchange(unsettled_, {})) {
    if (const InstancePtr instance = one.lock()) settle(*instance);
  }
  recent_.clear();
  open_.clear();
  interleaved_.clear();
}

SlowRange RangeTotals::explained(const Instance& instance, const Total& total) {
  using enum trace::CausePart;
  SlowRange range = instance;
  const Time usual = total.lengths.percentile(50);
  const Time excess = range.length - usual;
  if (excess <= usual / 4) return range;
  const RangeWork& work = range.work;
  const Time more_in_ops = range.shares_thread ? Time{} : work.time - total.in_ops.percentile(50);
  const auto has_more = [&](double own, double all) {
    return own * static_cast<double>(total.lengths.count() - 1) > 1.5 * (all - own);
  };
  const auto blame_ops = [&](std::string_view cause) {
    range.cause = cause;
    range.line = instance.op_line;
    return range;
  };
  const bool is_in_ops = more_in_ops > excess / 2;
  if (is_in_ops && has_more(static_cast<double>(work.ops), total.ops)) return blame_ops("more_ops");
  if (is_in_ops && has_more(work.flops, total.flops)) return blame_ops("shapes");

  // Any range may sleep or run Python, so those two must be more than the usual one has room for.
  const Time usual_outside = usual - total.in_ops.percentile(50);
  for (const trace::CausePart cause : {garbage_collection, gil, cpu_wait, blocked, python}) {
    const bool is_common = cause == blocked || cause == python;
    if (is_common && (is_in_ops || range.shares_thread)) break;
    if (range.causes.of(cause) - (is_common ? usual_outside / 2 : Time{}) <= excess / 2) continue;
    range.cause = trace::name_of(cause);
    if (cause != cpu_wait) range.line = instance.longest[static_cast<std::size_t>(cause)].line;
    return range;
  }
  return is_in_ops ? blame_ops("ops") : range;
}

std::vector<RangeRow> RangeTotals::report() const {
  std::vector<std::pair<std::string_view, const Total*>> totals;
  for (const auto& [pattern, group] : groups_) {
    // Names that each come once are ids, however short.
    if (group.has_ids || group.by_name.size() == group.all.lengths.count()) {
      totals.emplace_back(group.has_several_names ? pattern : group.first_name, &group.all);
    } else {
      for (const auto& [name, total] : group.by_name) totals.emplace_back(name, &total);
    }
  }
  keep_top(totals, totals.size(), [](const auto& one) { return one.second->lengths.total(); });
  std::vector<RangeRow> rows;
  for (const auto& [name, total] : totals) {
    const DurationHistogram& lengths = total->lengths;
    RangeRow& row = rows.emplace_back(
        RangeRow{std::string(name), lengths.count(), lengths.total(), lengths.percentiles()});
    for (const InstancePtr& instance : total->slowest)
      row.slowest.push_back(explained(*instance, *total));
  }
  return rows;
}

}  // namespace optap::tools
