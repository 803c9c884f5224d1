#include "collector/control/session_controller.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "formats/capture/directory_layout.hpp"

namespace optap::collector {
namespace {

using namespace std::chrono_literals;
using control::kNone;

/// A process that takes longer to apply a command counts as stopped.
constexpr auto kOpenTimeout = 5s;
constexpr auto kCloseTimeout = 2s;
/// A queued request waits this long for GPU work that may never end, as in a hung collective.
constexpr auto kQueuedGpuTimeout = 60s;
constexpr auto kGpuPollPeriod = 20ms;
/// Once one process has run its steps, the others get this long to finish theirs.
constexpr auto kSlowProcessTimeout = 5s;
/// The client is not told of a shorter wait.
constexpr auto kStatusAfter = 2s;
/// This is longer than a flight recorder takes to close.
constexpr auto kPacePeriod = 3s;

std::chrono::nanoseconds as_time(std::uint64_t count) {
  return std::chrono::nanoseconds(static_cast<std::int64_t>(count));
}

}  // namespace

SessionController::SessionController(RunStore& run, const TracedProcesses& processes,
                                     const wire::Session& session, std::string_view job_marker,
                                     OnSaved on_saved)
    : run_(run), processes_(processes), session_(session), on_saved_(std::move(on_saved)) {
  command_.job_marker.assign(job_marker);
  if (!session.keeps_history) return;
  wire::TraceConfig paused;
  paused.set("sampling", session.sources.has("sampling"))
      .set("python_stacks", session.sources.has("python_stacks"));
  command_.paused_sources.assign(wire::format_trace_config(paused));
}

template <class Predicate>
bool SessionController::any_process(const Predicate& holds) const {
  return std::ranges::any_of(processes_, [&](const auto& process) {
    return process->takes_commands() && holds(*process);
  });
}

void SessionController::ask(control::AskWindow request, std::shared_ptr<Client> client) {
  if (const auto& stopped = run_.journal().stopped)
    return client->reply(control::Refusal{"nothing more can be stored: " + *stopped});
  const bool is_recorder = run_.is_flight_recorder() && !recorder_sources_ && !cuts_excerpts_;
  if (is_recorder) {
    recorder_sources_ = wire::parse_trace_config(request.sources);
    excerpts_ = std::make_unique<SessionController>(
        run_, processes_, session_, command_.job_marker.view(),
        [this](auto... saved) { on_saved_(std::move(saved)...); });
    excerpts_->cuts_excerpts_ = true;
  } else if (is_like_recorder(request)) {
    if (request.when == control::When{}) return save_recent(request, client);
    if (can_cut_excerpt()) return excerpts_->ask(std::move(request), std::move(client));
  }
  if (active_ && active_->number && !active_->request.ask.when.has_end() && !is_recorder_active()) {
    return client->reply(control::Refusal{
        "a window is open to the end of the job; `optap summary` reads it as it grows"});
  }
  const Time now = wire::monotonic_now();
  const Time due =
      std::max(now + as_time(request.when.delay), as_time(request.when.start_time) - unix_offset());
  queue_.push_back({std::move(request), std::move(client), due});
  queue_.back().is_recorder = is_recorder;
}

bool SessionController::is_like_recorder(const control::AskWindow& request) const {
  return wire::parse_trace_config(request.sources) == recorder_sources_ &&
         (request.step_marker.empty() || request.step_marker == command_.job_marker.view());
}

// The records of GPU work come late, and only the job can wait for those of its last steps.
bool SessionController::can_cut_excerpt() const {
  return is_recorder_active() && active_->phase != Phase::closing &&
         (active_->phase == Phase::open || command_.start_step == 0) &&
         !any_process([](const TracedProcess& process) { return process.store().has_launched(); });
}

bool SessionController::has_own_marker(const Request& request) const {
  return !request.ask.step_marker.empty() && request.ask.step_marker != command_.job_marker.view();
}

bool SessionController::starts_soon(const Request& request) const {
  const std::uint64_t first = first_step(request).value_or(0);
  if (first == 0 || has_own_marker(request)) return true;
  const std::uint64_t steps = most_steps();
  const std::uint64_t recent = steps - std::min(steps, pace_.steps_then);
  // A job may never end a step, so only a request that cannot be late gets ready for the first.
  const control::When& when = request.ask.when;
  const bool is_exact = when.start_step != kNone && when.may_be_late == 0;
  return (steps > 0 || is_exact) && first <= steps + 2 + std::max(recent, pace_.steps_before);
}

// The flight recorder keeps running until a window's first step is near.
void SessionController::interrupt_recorder(Time now) {
  const std::uint64_t steps = most_steps();
  const std::uint64_t recent = steps - std::min(steps, pace_.steps_then);
  if (now > pace_.since + kPacePeriod) pace_ = {now, steps, recent};
  for (Request& request : queue_) {
    if (request.due > now) continue;
    if (starts_soon(request)) {
      if (excerpts_->is_idle()) return begin_closing(now);
      continue;
    }
    // The step is settled now, or a warm-up would keep it ahead of the job for ever.
    const std::uint64_t first = first_step(request).value_or(0);
    control::When& when = request.ask.when;
    if (when.start_step == kNone) when.may_be_late = 1;
    when.start_step = first;
    when.warm_up_steps = 0;
    if (now > request.due + kStatusAfter) send_status(request, waiting_status(first, ""));
  }
}

void SessionController::save_recent(const control::AskWindow& request,
                                    const std::shared_ptr<Client>& client) {
  if (!run_.journal().windows.contains(capture::kRecent))
    return client->reply(control::Refusal{"the flight recorder has recorded nothing yet"});
  for (const auto& process : processes_) process->store().end_segment_for_copy();
  const std::uint32_t number = number_for(request);
  if (auto error = run_.save_recent({number, wire::parse_trace_config(request.sources),
                                     std::string(command_.job_marker.view())}))
    return client->reply(control::Refusal{"it cannot be saved: " + *error});
  on_saved_(number, {run_.window_folder(number).string(), ""}, client);
}

std::uint32_t SessionController::number_for(const control::AskWindow& request) const {
  return std::max(last_number() + 1, static_cast<std::uint32_t>(request.least_number));
}

std::uint32_t SessionController::last_number() const {
  const auto& windows = run_.journal().windows;
  return windows.empty() ? 0 : windows.rbegin()->first;
}

void SessionController::admit(TracedProcess& process) {
  if (excerpts_) excerpts_->admit(process);
  const bool opens_at_once = !cuts_excerpts_ && active_ && active_->phase != Phase::closing &&
                             (command_.start_step == 0 || active_->phase == Phase::open);
  if (opens_at_once && (session_.starter != wire::Starter::attacher || active_->request.is_early))
    process.expect_from_start();
  if (active_ && active_->phase == Phase::starting) active_->since = wire::monotonic_now();
  send_command(process);
}

std::chrono::nanoseconds SessionController::advance(wire::Ticks horizon) {
  const Time now = wire::monotonic_now();
  std::erase_if(queue_, [](const Request& request) {
    if (request.client->has_withdrawn())
      request.client->reply(control::Refusal{"it was cancelled before its window opened"});
    return request.client->has_withdrawn();
  });
  if (active_ && active_->phase == Phase::starting) wait_for_start(now);
  if (active_ && active_->phase == Phase::open) wait_for_end(now);
  if (is_recorder_active() && active_->phase == Phase::open) interrupt_recorder(now);
  if (active_ && active_->phase == Phase::closing) {
    const bool is_over = !any_process([this](const TracedProcess& process) {
      return phase_of(process) == WindowPhase::recording ||
             phase_of(process) == WindowPhase::settling;
    });
    if (is_over || (now > active_->since + kCloseTimeout && !waits_for_gpu(now))) save(horizon);
  }
  start_next(now);
  if (!active_ && interrupted_recorder_) {
    queue_.push_front(*std::exchange(interrupted_recorder_, std::nullopt));
    start_next(now);
  }
  for (const auto& process : processes_) send_command(*process);

  Time next = Time::max();
  if (excerpts_) next = now + std::min(excerpts_->advance(horizon), next - now);
  for (const Request& request : queue_) {
    if (request.due > now) next = std::min(next, request.due);
  }
  if (!active_) return next - now;
  const bool expects_answer =
      (active_->phase == Phase::closing && now <= active_->since + kCloseTimeout) ||
      (active_->phase == Phase::starting && command_.start_step == 0 && !processes_.empty());
  if (active_->phase == Phase::closing && !expects_answer) return kGpuPollPeriod;
  return expects_answer ? 1ms : std::min(next, active_->deadline.value_or(next)) - now;
}

void SessionController::start_next(Time now) {
  // A request for a given step may wait for hours, so it gives way to those that start sooner.
  const bool may_give_way = active_ && active_->phase == Phase::starting &&
                            active_->request.ask.when.start_step != kNone &&
                            command_.start_step > 0;
  auto next = queue_.end();
  for (auto request = queue_.begin(); request != queue_.end(); ++request) {
    if (request->due > now || (interrupted_recorder_ && !starts_soon(*request))) continue;
    // kNone wraps round, and so comes first.
    const auto turn = [](const Request& one) { return one.ask.when.start_step + 1; };
    if (active_ && (!may_give_way || turn(*request) >= turn(active_->request))) {
      if (is_recorder_active()) continue;
      send_status(*request, "waiting for another window of this job to close");
    } else if (next == queue_.end() || turn(*request) < turn(*next)) {
      next = request;
    }
  }
  if (next == queue_.end()) return;
  Request request = std::move(*next);
  queue_.erase(next);
  const std::optional<std::uint64_t> first = first_step(request);
  if (!first) {
    return request.client->reply(control::Refusal{fmt::format(
        "step {} has passed: the job is in step {}", request.ask.when.start_step, most_steps())});
  }
  if (active_) queue_.push_front(std::move(active_->request));

  const control::AskWindow& ask = request.ask;
  ++command_.window;
  command_.start_step = *first;
  command_.stop_step = ask.when.steps != kNone ? *first + ask.when.steps : wire::kNoStep;
  command_.sources.assign(ask.sources);
  command_.window_marker.assign(ask.step_marker != command_.job_marker.view() ? ask.step_marker
                                                                              : "");
  request.is_early = processes_.empty() && *first == 0;
  command_.longest =
      ask.when.duration != kNone && !request.is_early ? as_time(ask.when.duration) : Time::max();
  request.has_been_sent = true;
  active_ = {.request = std::move(request), .since = now};
}

std::optional<std::uint64_t> SessionController::first_step(const Request& request) const {
  const control::When& when = request.ask.when;
  const std::uint64_t ended = has_own_marker(request) ? 0 : most_steps();
  const std::uint64_t next = (processes_.empty() ? 0 : ended + 1) + when.warm_up_steps;
  if (when.start_step == kNone) {
    if (when.steps == kNone && when.warm_up_steps == 0 && when.round_up == 1) return 0;
  } else if (when.may_be_late == 0) {
    const bool has_passed = ended > 0 && when.start_step <= ended && !request.has_been_sent;
    return has_passed ? std::nullopt : std::optional(when.start_step);
  } else if (when.start_step >= next) {
    return when.start_step;
  }
  return (next + when.round_up - 1) / when.round_up * when.round_up;
}

void SessionController::wait_for_start(Time now) {
  Request& request = active_->request;
  const Time waited = now - active_->since;
  if (request.client->has_withdrawn()) return refuse("it was cancelled before its window opened");
  if (processes_.empty()) {
    if (waited > kStatusAfter / 4)
      send_status(request, "waiting for the job to load PyTorch or start CUDA");
  } else if (command_.start_step == 0) {
    if (waited > kOpenTimeout && !request.is_recorder)
      refuse("no process of the job answers; is it stopped?");
  } else if (waited > kStatusAfter) {
    send_status(request, waiting_status(command_.start_step, command_.window_marker.view()));
  }
}

std::string SessionController::waiting_status(std::uint64_t step, std::string_view marker) const {
  std::string status = fmt::format("waiting for step {}", step);
  if (!marker.empty()) {
    status += fmt::format(", counted by what is named '{}'", marker);
  } else if (most_steps() == 0) {
    status +=
        "; none has been counted so far. If the job is busy, take a window "
        "of --duration, whose summary suggests a --step-marker";
  }
  return status;
}

std::uint32_t SessionController::on_opened() {
  if (active_->number) return *active_->number;
  const control::AskWindow& ask = active_->request.ask;
  active_->number = is_recorder_active() ? capture::kRecent : number_for(ask);
  active_->phase = Phase::open;
  active_->since = wire::monotonic_now();
  if (run_.journal().windows.contains(*active_->number)) return *active_->number;
  run_.open_window(
      {*active_->number, wire::parse_trace_config(ask.sources),
       ask.step_marker.empty() ? std::string(command_.job_marker.view()) : ask.step_marker});
  return *active_->number;
}

void SessionController::wait_for_end(Time now) {
  const control::When& when = active_->request.ask.when;
  std::optional<Time>& deadline = active_->deadline;
  const auto end_by = [&](Time time) { deadline = std::min(time, deadline.value_or(time)); };
  if (active_->request.is_early &&
      !any_process([](const TracedProcess& process) { return process.store().has_seen_ops(); })) {
    active_->since = now;
  } else {
    active_->request.is_early = false;
    if (when.duration != kNone) end_by(active_->since + as_time(when.duration));
  }

  const auto has_closed = [this](const TracedProcess& one) {
    // A job closes its window as the next step begins, which in a quiet server may be never.
    const bool is_done =
        session_.keeps_history && goes_by_steps(one) &&
        one.store().meter().is_idle_after(std::max(command_.stop_step, one.steps() + 1));
    return is_done || phase_of(one) >= WindowPhase::settling;
  };
  if (any_process(has_closed)) {
    const bool lags = any_process([&](const TracedProcess& process) {
      return goes_by_steps(process) && !has_closed(process);
    });
    end_by(lags ? now + std::max<Time>(kSlowProcessTimeout, now - active_->since) : now);
  }
  if (active_->request.client->has_withdrawn()) return begin_closing(now, "it was cut short");
  if (run_.journal().stopped && when.has_end()) return begin_closing(now, *run_.journal().stopped);
  if (deadline && now >= *deadline) begin_closing(now);
}

void SessionController::begin_closing(Time now, std::string remark) {
  active_->phase = Phase::closing;
  active_->since = now;
  active_->remark = std::move(remark);
}

// The client can end this wait, unless it has already cut the window short.
bool SessionController::waits_for_gpu(Time now) {
  if (!any_process([this](const TracedProcess& process) {
        return phase_of(process) == WindowPhase::settling && process.store().stats().gpu.status;
      })) {
    return false;
  }
  Request& request = active_->request;
  const auto is_kept_waiting = [&](const Request& other) {
    return now > std::max(other.due, active_->since) + kQueuedGpuTimeout;
  };
  if ((request.client->has_withdrawn() && active_->remark.empty()) ||
      std::ranges::any_of(queue_, is_kept_waiting)) {
    active_->remark = "it was saved before all of its GPU work had finished";
    return false;
  }
  send_status(request, "the window has closed; waiting for the GPU work that it launched");
  return true;
}

void SessionController::save(wire::Ticks horizon) {
  Active window = std::move(*active_);
  active_.reset();
  for (const auto& process : processes_) {
    if (cuts_excerpts_) {
      process->store().leave_excerpt();
    } else if (!process->leave_window(horizon) && window.remark.empty()) {
      window.remark =
          fmt::format("process {} did not answer at its end; is it stopped?", process->pid());
    }
  }
  if (window.request.is_recorder && window.phase == Phase::closing) {
    window.request.ask.when = {};
    interrupted_recorder_ = std::move(window.request);
    return;
  }
  if (*window.number != capture::kRecent) run_.log(capture::WindowClosed{*window.number});
  on_saved_(*window.number, {run_.window_folder(*window.number).string(), std::move(window.remark)},
            std::move(window.request.client));
}

void SessionController::refuse(std::string reason) {
  active_->request.client->reply(control::Refusal{std::move(reason)});
  active_.reset();
}

void SessionController::finish(wire::Ticks horizon) {
  if (excerpts_) excerpts_->finish(horizon);
  if (active_ && active_->number) {
    if (active_->phase == Phase::open && active_->request.ask.when.has_end())
      active_->remark = "the job ended before the window did";
    save(horizon);
  }
  if (active_) queue_.push_front(std::move(active_->request));
  active_.reset();
  if (interrupted_recorder_) queue_.push_back(*std::exchange(interrupted_recorder_, std::nullopt));
  for (const Request& request : std::exchange(queue_, {})) {
    if (request.is_recorder && run_.journal().windows.contains(capture::kRecent)) {
      on_saved_(capture::kRecent, {run_.window_folder(capture::kRecent).string(), ""},
                request.client);
    } else {
      request.client->reply(control::Refusal{"the job ended before the window opened"});
    }
  }
}

void SessionController::send_status(Request& request, std::string status) {
  if (request.status != status)
    request.client->reply(control::StatusReply{request.status = std::move(status)});
}

// A process without steps, such as a loader's worker, follows the first that opens the window.
void SessionController::send_command(TracedProcess& process) {
  const bool is_commanded = active_ && active_->phase != Phase::closing;
  command_.kind = is_commanded ? wire::CommandKind::record : wire::CommandKind::pause;
  const bool follows = is_commanded && active_->phase == Phase::open && !goes_by_steps(process);
  const std::uint64_t start_step =
      std::exchange(command_.start_step, follows ? 0 : command_.start_step);
  if (cuts_excerpts_) {
    process.store().order_excerpt(command_, [this] { return on_opened(); });
  } else {
    process.give(command_);
  }
  command_.start_step = start_step;
}

WindowPhase SessionController::phase_of(const TracedProcess& process) const {
  return cuts_excerpts_ ? process.store().excerpt_phase() : process.phase();
}

std::uint64_t SessionController::most_steps() const {
  std::uint64_t most = 0;
  for (const auto& process : processes_) most = std::max(most, process->steps());
  return most;
}

bool SessionController::goes_by_steps(const TracedProcess& process) const {
  return command_.window_marker.view().empty() && process.steps() > 0;
}

control::Activity SessionController::activity() const {
  using control::Activity;
  if (interrupted_recorder_) return Activity::keeping_last;
  if (is_idle()) return Activity::paused;
  if (!active_ || !active_->number || any_process(std::mem_fn(&TracedProcess::is_opening)))
    return Activity::waiting;
  return is_recorder_active() ? Activity::keeping_last : Activity::recording;
}

}  // namespace optap::collector
