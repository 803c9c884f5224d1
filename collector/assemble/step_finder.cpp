#include "collector/assemble/step_finder.hpp"

#include <algorithm>
#include <charconv>
#include <iterator>
#include <utility>

namespace optap::collector {
namespace {

constexpr std::size_t kSurfaceOps = 1 << 16;
constexpr std::size_t kMaxWrites = 256;

bool is_range(const trace::Call& call) {
  if (call.scope != trace::Scope::unknown) return call.scope == trace::Scope::user;
  return call.op->name.find("::") == std::string::npos;
}

/// The N of a ProfilerStep#N.
std::optional<std::uint64_t> step_number(std::string_view name) {
  name.remove_prefix(trace::kStepPrefix.size());
  std::uint64_t number = 0;
  const auto parsed = std::from_chars(name.begin(), name.end(), number);
  return parsed.ec == std::errc{} ? std::optional(number) : std::nullopt;
}

}  // namespace

void StepFinder::on_begin(const capture::Begin& begin) {
  Thread& thread = *threads_[begin.thread];
  const trace::Call& call = *begin.call;
  const trace::Operator& op = *call.op;
  const Frame* const parent = thread.open.innermost([](const Frame& open) { return !open.async; });
  const bool in_marker = parent != nullptr && parent->in_marker;
  const bool in_operator = parent != nullptr && parent->in_operator;
  const Ticks parent_begin = parent != nullptr ? parent->begin : Ticks{};

  Frame& frame = thread.open.push();
  frame.begin = begin.ticks;
  frame.range = 0;
  frame.own_step.reset();
  frame.async = call.async;
  frame.is_marker = false;
  frame.in_marker = in_marker;
  frame.in_operator = in_operator || !is_range(call);

  if (op.role == trace::Role::step) {
    if (!begin.straddles) frame.own_step = step_number(op.name);
  } else if (op.role == trace::Role::backward_node) {
    ++backward_ops_;
  } else if (call.scope == trace::Scope::backward && begin.sequence >= 0) {
    lowest_sequence_ = std::min(begin.sequence, lowest_sequence_.value_or(begin.sequence));
  }
  if (call.async) return;
  if (in_marker) {
    if (!in_operator && op.in_place) note_write(thread, begin);
    return;
  }
  if (!in_operator) note_surface(thread, begin, parent_begin);
  if (marker_.empty() ? op.role == trace::Role::optimizer_step : op.name == marker_) {
    frame.is_marker = frame.in_marker = true;
    open_marker(thread, op);
  }
}

void StepFinder::on_end(const capture::End& end) {
  Thread& thread = *threads_[end.thread];
  const Frame& frame = thread.open.from_top(end.above);
  if (!end.unfinished && frame.range != 0) thread.evidence.ranges[frame.range].end = end.ticks;
  if (!end.unfinished && !end.straddles) {
    if (frame.is_marker) close_marker(thread, frame.range);
    if (frame.is_marker && is_in_partial_step_ && !is_jobs_marker_)
      start_afresh(end.ticks, thread.earlier.size());
    if (frame.own_step) own_steps_.push_back({*frame.own_step, frame.begin, end.ticks});
  }
  has_own_steps_ |= frame.own_step.has_value();
  thread.open.remove(end.above);
}

void StepFinder::on_thread_exit(capture::ThreadIndex index) {
  Thread& thread = *threads_[index];
  if (thread.evidence.markers.empty()) thread.evidence.surface.clear();
}

void StepFinder::on_edge(const capture::Edge& edge) {
  for (const auto& thread : threads_) {
    // The step of one optimizer among several is not the job's.
    StepEvidence& evidence = thread->evidence;
    if (is_jobs_marker_ && !edge.opens) {
      std::erase_if(evidence.markers, [&](const StepEvidence::Marker& marker) {
        return evidence.ranges[marker.range].end > last_counted_;
      });
    }
    if (!is_in_partial_step_)
      std::ranges::copy(plan_steps(evidence), std::back_inserter(thread->earlier));
  }
  start_afresh(edge.ticks, 0);
  is_in_partial_step_ = true;
}

void StepFinder::on_step_ended(const wire::StepEnded& step) {
  last_counted_ = {step.ticks};
  if (is_in_partial_step_ && is_jobs_marker_) start_afresh(last_counted_, step.steps);
}

void StepFinder::start_afresh(Ticks start, std::uint64_t first_number) {
  is_in_partial_step_ = false;
  for (const auto& thread : threads_) {
    thread->evidence = {.start = start, .first_number = first_number};
    for (Frame& frame : thread->open) {
      frame.range = 0;
      frame.is_marker = false;
    }
  }
}

Steps StepFinder::steps() const {
  if (has_own_steps_) return {.source = StepSource::job, .list = own_steps_};
  const auto busiest = std::ranges::max_element(threads_, {}, [](const auto& thread) {
    return thread->earlier.size() + thread->evidence.markers.size();
  });
  if (busiest == threads_.end()) return {};
  std::vector<Step> list = (*busiest)->earlier;
  if (!is_in_partial_step_)
    std::ranges::copy(plan_steps((*busiest)->evidence), std::back_inserter(list));
  if (list.empty()) return {.suggestion = suggestion()};
  return {.source = marker_.empty() ? StepSource::optimizer : StepSource::marker,
          .thread = static_cast<capture::ThreadIndex>(busiest - threads_.begin()),
          .list = std::move(list)};
}

std::optional<LoopMarker> StepFinder::suggestion() const {
  const auto busiest = std::ranges::max_element(
      threads_, {}, [](const auto& thread) { return thread->loops.ops(); });
  return (*busiest)->loops.marker();
}

void StepFinder::note_surface(Thread& thread, const capture::Begin& begin, Ticks parent_begin) {
  if (thread.evidence.markers.empty()) thread.loops.add(*begin.call->op);
  auto& surface = thread.evidence.surface;
  if (thread.evidence.markers.empty() && surface.size() == kSurfaceOps) surface.pop_front();
  if (surface.size() < 2 * kSurfaceOps) {
    surface.push_back({begin.call->op->name_hash, begin.ticks, parent_begin, begin.sequence});
  }
}

void StepFinder::note_write(Thread& thread, const capture::Begin& begin) const {
  if (begin.inputs.tensors.empty()) return;
  // A step that is given a closure runs the model too. Only what follows that is its own.
  if (std::exchange(thread.backward_ops_at_write, backward_ops_) != backward_ops_) {
    thread.written.clear();
  }
  const std::uint64_t storage = begin.inputs.tensors.front().storage;
  if (storage != 0 && thread.written.size() < kMaxWrites) thread.written.push_back(storage);
}

void StepFinder::open_marker(Thread& thread, const trace::Operator& op) {
  std::vector<StepEvidence::Range>& ranges = thread.evidence.ranges;
  std::uint32_t parent = 0;
  for (Frame& frame : thread.open) {
    if (frame.async) continue;
    if (frame.range == 0) {
      frame.range = static_cast<std::uint32_t>(ranges.size());
      ranges.push_back({.begin = frame.begin, .parent = parent, .depth = ranges[parent].depth + 1});
    }
    parent = frame.range;
  }
  thread.marker_name = op.name_hash;
  thread.written.clear();
}

void StepFinder::close_marker(Thread& thread, std::uint32_t range) {
  if (thread.evidence.markers.empty()) thread.evidence.first_sequence = lowest_sequence_;
  const bool by_name = !marker_.empty();
  thread.evidence.markers.push_back(
      {.range = range,
       .optimizer = by_name ? 0 : optimizers_.identify(thread.marker_name, thread.written),
       .identified = by_name || !thread.written.empty(),
       .after_backward = std::exchange(thread.backward_ops, backward_ops_) != backward_ops_});
}

}  // namespace optap::collector
