#include "tools/analysis/samples/sampled_steps.hpp"

#include <algorithm>
#include <string_view>
#include <utility>

#include "formats/wire/step_rule.hpp"

namespace optap::tools {
namespace {

using trace::Time;
using trace::Wait;

constexpr std::size_t kQueuedSamples = 1 << 13;
/// This bounds the memory for a job that starts threads without end.
constexpr std::size_t kMostGilThreads = 1 << 8;

/// These threads carry out collectives and GPU calls, and no setting of the job shrinks them.
bool moves_data(std::string_view thread) {
  constexpr std::string_view kParts[] = {"gloo", "nccl", "NCCL", "cuda", "autograd", "optap"};
  return std::ranges::any_of(
      kParts, [&](std::string_view part) { return thread.find(part) != std::string_view::npos; });
}

/// Takes up to `wanted` from `time`, and returns what is still wanted.
Time take_from(Time& time, Time wanted) {
  const Time taken = std::min(time, wanted);
  time -= taken;
  return wanted - taken;
}

}  // namespace

SampledSteps::Sample SampledSteps::copy_of(const trace::ThreadSample& sample) {
  Sample copy{.tid = sample.thread.tid,
              .thread = std::string(sample.thread.name),
              .begin = sample.begin,
              .end = sample.end,
              .stack = sample.stack,
              .in_operator = sample.in_operator,
              .wait = sample.wait,
              .running = sample.running,
              .runnable = sample.runnable,
              .asleep = sample.asleep};
  if (sample.op == nullptr) return copy;
  const trace::Operator& op = *sample.op->op;
  copy.in_backward =
      sample.op->scope == trace::Scope::backward || op.role == trace::Role::backward_node;
  copy.in_any_op = copy.in_backward || !sample.op->may_be_range();
  copy.in_optimizer = op.role == trace::Role::optimizer_step || op.name.starts_with("Optimizer.");
  copy.in_loader = op.name.starts_with(wire::kLoaderPrefix);
  return copy;
}

template <class Take>
void SampledSteps::for_each_piece(const Sample& sample, const Take& take) const {
  steps_.follow_thread(sample.tid);
  steps_.spread(sample.begin, sample.end, [&](std::size_t step, Time length) {
    if (length <= Time{}) return;
    Sample piece = sample;
    piece.end = std::min(sample.end, steps_.end_of(step));
    piece.begin = piece.end - length;
    const double part = ratio(length, sample.end - sample.begin);
    for (Time* const time : {&piece.running, &piece.runnable, &piece.asleep})
      *time = scaled(std::clamp(*time, Time{}, sample.end - sample.begin), part);
    take(step, piece);
  });
}

void SampledSteps::on_sample(const trace::ThreadSample& sample) {
  // The role is not needed yet, but which lines drive the training must be known by then.
  roles_.of(sample.stack);
  enqueue(copy_of(sample));
}

void SampledSteps::on_stall(const trace::Stall& stall) {
  Stall copy{stall.thread.tid, std::string(stall.holder.name), stall.begin, stall.end, stall.stack};
  if (stall.kind == trace::Stall::Kind::gil) {
    times_gil_ = true;
    if (gil_waits_.size() >= kMostGilThreads && !gil_waits_.contains(copy.tid)) gil_waits_.clear();
    gil_waits_.try_emplace(copy.tid, kQueuedSamples).first->second.add(copy.begin, copy.end);
  } else {
    copy.generation = std::min<std::uint32_t>(stall.generation, generations.size() - 1);
    collections_.add(copy.begin, copy.end);
  }
  enqueue(std::move(copy));
}

void SampledSteps::enqueue(std::variant<Sample, Stall> event) {
  by_step_.resize(steps_.size());
  queue_.push_back(std::move(event));
  if (queue_.size() <= kQueuedSamples) return;
  std::visit([this](const auto& oldest) { count(oldest); }, queue_.front());
  queue_.pop_front();
}

void SampledSteps::finish() {
  for (const auto& event : queue_) std::visit([this](const auto& one) { count(one); }, event);
  queue_.clear();
}

void SampledSteps::count(const Stall& stall) {
  const StackRole role = roles_.of(stall.stack);
  if (stall.generation && role.compiles) return;
  steps_.follow_thread(stall.tid);
  steps_.spread(stall.begin, stall.end, [&](std::size_t step, Time length) {
    const Time end = std::min(stall.end, steps_.end_of(step));
    const Time begin = end - length;
    const bool is_measured = !steps_.is_warm_up(step);
    if (stall.generation && is_measured) {
      Collections& all = generations.at(*stall.generation);
      all.count += begin == stall.begin ? 1 : 0;
      all.time += length;
      all.longest = std::max(all.longest, stall.end - stall.begin);
    }
    if (stall.tid != host_.tid_of(step)) return;
    // A collection on another thread stops this one through the GIL.
    const Time collected = stall.generation ? length : collections_.overlap(begin, end);
    charge(step, CausePart::garbage_collection, collected, false);
    charge(step, CausePart::gil, length - collected, false);
    if (!is_measured) return;
    collecting.add(role.own, {stall.stack, "", step, begin, end, collected});
    if (collected == length) return;
    ++gil_waits;
    holding_gil.add(role.own, {stall.stack, stall.holder, step, begin, end, length - collected});
    if (gil_holders.size() < kMostGilThreads || gil_holders.contains(stall.holder))
      gil_holders[stall.holder] += length - collected;
  });
}

void SampledSteps::count(const Sample& sample) {
  const StackRole role = roles_.of(sample.stack);
  for_each_piece(sample, [&](std::size_t step, const Sample& piece) {
    if (piece.tid != host_.tid_of(step)) return count_other_thread(step, piece, role);
    cpu.add(CpuUse::User::stepping, piece.tid, step, piece.running);
    count_stepping(step, piece, role);
  });
}

bool SampledSteps::is_in_other(const Sample& piece, const StackRole& role) const {
  if (piece.in_operator || piece.in_any_op || piece.in_loader || role.in_loader) return false;
  return !piece.in_optimizer || (!role.in_optimizer && host_.calls_closure(piece.tid));
}

bool SampledSteps::awaits_transfer(const Sample& piece) const {
  return (piece.wait == Wait::lock || piece.wait == Wait::unknown) &&
         host_.transfers().covers_most_of(piece.begin, piece.end);
}

Time SampledSteps::take_out_stalls(std::size_t step, Sample& piece, bool is_other) {
  const auto waits = gil_waits_.find(piece.tid);
  Time gil = waits != gil_waits_.end() ? waits->second.overlap(piece.begin, piece.end) : Time{};
  if (!times_gil_ && piece.wait == Wait::gil) {
    gil = piece.asleep;
    charge(step, CausePart::gil, gil, false);
  }
  const Time collected = piece.in_operator ? Time{} : collections_.overlap(piece.begin, piece.end);
  const Time own_collection = std::max(Time{}, collected - gil);
  take_from(piece.runnable, take_from(piece.asleep, gil));
  take_from(piece.runnable, take_from(piece.running, own_collection));
  if (is_other) {
    by_step_[step].other.of(CausePart::garbage_collection) += collected;
    by_step_[step].other.of(CausePart::gil) += gil + own_collection - collected;
  }
  return gil + own_collection;
}

void SampledSteps::count_stepping(std::size_t step, Sample piece, const StackRole& role) {
  using enum StackRole::Awaits;
  Step& totals = by_step_[step];
  if (role.compiles) {
    piece.running = piece.asleep = piece.end - piece.begin;
    charge(step, CausePart::compiling, piece.running, true);
    return charge(compiling, role.own, step, piece);
  }
  const bool is_other = is_in_other(piece, role);
  const Time stalled = take_out_stalls(step, piece, is_other);
  charge(step, CausePart::cpu_wait, piece.runnable, is_other);
  if (piece.in_loader || role.in_loader) totals.in_loader += stalled + piece.runnable;
  if (host_.transfers().covers_most_of(piece.begin, piece.end))
    totals.in_transfer += piece.runnable;
  if (piece.wait == Wait::gil || piece.wait == Wait::stopped) return;
  if (role.dataset != nullptr) {
    charge(loading, role.dataset, step, piece);
    if (!piece.in_operator) charge(stepping_table, role.dataset, step, piece);
  }
  if (piece.in_loader || role.in_loader) return;

  if (piece.wait != Wait::none && (role.awaits == other_threads || role.awaits == collective))
    return;
  if (awaits_transfer(piece)) return;
  if (piece.in_operator && piece.wait != Wait::disk) {
    totals.pool_wait += piece.asleep;
  } else if (role.awaits == device || device_waits_.covers_most_of(piece.begin, piece.end) ||
             (role.awaits == work && piece.wait != Wait::none)) {
    charge(step, CausePart::blocked, piece.running + piece.asleep, is_other);
    if (role.awaits == work) totals.no_fault += piece.asleep;
  } else {
    count_python(step, piece, role);
  }
}

void SampledSteps::count_python(std::size_t step, const Sample& piece, const StackRole& role) {
  const bool is_awake = piece.wait == Wait::none;
  const Time time = is_awake ? piece.running : piece.asleep;
  charge(step, is_awake ? CausePart::python : CausePart::blocked, time, is_in_other(piece, role));
  if (role.own == nullptr) return;
  charge(stepping_table, table_line(piece, role), step, piece);
  if (role.is_all_torchs) return;
  if (role.imports && times_.is_early(step)) {
    by_step_[step].no_fault += time;
  } else if (!is_awake) {
    charge(blocked, role.own, step, piece);
  } else if (role.own == piece.stack.get() || role.in_standard_library ||
             !roles_.drives_training(*role.own) ||
             host_.is_in_long_pause(piece.tid, piece.begin, piece.end)) {
    charge(python, role.own, step, piece);
  }
}

void SampledSteps::count_other_thread(std::size_t step, const Sample& piece,
                                      const StackRole& role) {
  using enum CpuUse::User;
  // On a GPU, autograd's threads run the hooks and custom functions that the step waits for.
  if (piece.in_backward && !host_.takes_steps(piece.tid)) {
    cpu.add(stepping, piece.tid, step, piece.running);
    if (piece.stack && !piece.in_operator && piece.wait != Wait::gil && !role.compiles &&
        role.awaits == StackRole::Awaits::nothing && !awaits_transfer(piece))
      count_python(step, piece, role);
    return;
  }
  if (!piece.stack) {
    const CpuUse::User user = moves_data(piece.thread) ? stepping : pool;
    if (user == pool && !steps_.is_warm_up(step)) pool_cpu_wait += piece.runnable;
    return cpu.add(user, piece.tid, step, piece.running);
  }
  cpu.add(thread, piece.tid, step, piece.running);
  if (piece.wait != Wait::none) return;
  charge(threads, role.own, step, piece);
  if (!piece.in_operator) charge(thread_table, table_line(piece, role), step, piece);
}

void SampledSteps::on_child_sample(const trace::Process& process,
                                   const trace::ThreadSample& sample) {
  const StackRole role = roles_.of(sample.stack);
  const bool is_worker = sample.thread.name == kLoaderWorkerName || role.dataset != nullptr ||
                         process.pid == latest_worker_;
  if (is_worker) latest_worker_ = process.pid;
  Sample copy = copy_of(sample);
  if (!is_worker) copy.thread = fmt::format("{} (process {})", process.program, process.pid);
  for_each_piece(copy, [&](std::size_t step, Sample piece) {
    cpu.add(is_worker ? CpuUse::User::worker : CpuUse::User::child, piece.tid, step, piece.running);
    if (!is_worker && piece.wait == Wait::none) charge(children, role.own, step, piece);
    if (role.dataset == nullptr || steps_.is_warm_up(step)) return;
    if (!piece.in_operator) charge(worker_table, role.dataset, step, piece);
    const double awaited =
        ratio(host_.loaders().awaited(piece.begin, piece.end), piece.end - piece.begin);
    piece.running = scaled(piece.running, awaited);
    piece.asleep = scaled(piece.asleep, awaited);
    workers_cpu_wait += scaled(piece.runnable, awaited);
    charge(loading, role.dataset, step, piece);
  });
}

void SampledSteps::charge(std::size_t step, CausePart cause, Time time, bool is_other) {
  by_step_[step].causes.of(cause) += time;
  if (is_other) by_step_[step].other.of(cause) += time;
}

void SampledSteps::charge(FunctionTimes& functions, const trace::Frame* line, std::size_t step,
                          const Sample& piece) const {
  if (steps_.is_warm_up(step)) return;
  functions.add(line, {piece.stack, piece.thread, step, piece.begin, piece.end,
                       piece.wait == Wait::none ? piece.running : piece.asleep, piece.wait});
}

const trace::Frame* SampledSteps::table_line(const Sample& piece, const StackRole& role) const {
  if (role.own == nullptr) return nullptr;
  const trace::Frame* const library = sources_->library_line(piece.stack);
  return library != nullptr ? library : role.own;
}

StepCosts SampledSteps::costs_of(Time Step::* member) const {
  if (by_step_.empty()) return StepCosts(steps_.size());
  return for_each_step(steps_.size(), [&](std::size_t step) { return by_step_[step].*member; });
}

StepCosts SampledSteps::costs_of(CausePart cause) const {
  if (by_step_.empty()) return StepCosts(steps_.size());
  return for_each_step(steps_.size(),
                       [&](std::size_t step) { return by_step_[step].causes.of(cause); });
}

}  // namespace optap::tools
