#include "collector/history/run_history.hpp"

#include <fmt/format.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <set>

#include "formats/base/units.hpp"

namespace optap::collector {
namespace {

using capture::Incident;
using capture::IncidentKind;

/// A command reaches the ranks of one collector within the first, and of all within the second.
constexpr std::chrono::milliseconds kLocalNewsDelay{50};
constexpr std::chrono::milliseconds kSharedNewsDelay{1500};
/// A job that ends with one of its processes has gone by then.
constexpr std::chrono::seconds kLongestExit{30};
/// A slowdown shows in each class of steps, and within this time that is one incident.
constexpr std::chrono::minutes kSameSlowdown{1};
constexpr std::size_t kMostClasses = 256;
/// A job may try its model out so often before it trains, and nobody misses those calls.
constexpr std::uint64_t kMostCallsOfSetUp = 20;

/// A job that its user or its scheduler has stopped has not crashed.
bool is_stop_signal(int signal) {
  return signal == SIGINT || signal == SIGTERM || signal == SIGHUP;
}

/// A shell, or a handler of the signal, exits with its number plus 128.
bool is_stop_status(int status) {
  return is_stop_signal(status - 128);
}

}  // namespace

void RunHistory::update(ProcessStore& process, capture::ClockSample now) {
  restart_if_due(process);
  const std::vector<MeteredStep> steps = process.meter().take_steps(now, false);
  if (process.meter().ended_steps() == 0) return;
  if (processes_.empty()) stepping_since_ = run_.unix_time();
  Process& state = processes_[process.number()];
  follow_hang(process.meter(), state, now.ticks);
  for (const MeteredStep& step : steps) add_step(process, state, step);
  check_for_hang(process, state, now.ticks);
}

void RunHistory::restart_if_due(ProcessStore& process) {
  const std::optional<std::uint64_t> calls = process.meter().take_restart();
  if (!calls || processes_.erase(process.number()) == 0) return;
  store_.restart(process.number());
  if (*calls > kMostCallsOfSetUp) run_.log(capture::CallsWithdrawn{*calls});
}

AnomalyDetector& RunHistory::detector_of(Process& state, const MeteredStep& step) {
  const trace::StepClass step_class = step.form.step_class();
  if (step_class == trace::StepClass{}) return state.detector;
  if (state.by_class.size() == kMostClasses && !state.by_class.contains(step_class))
    state.by_class.clear();
  return state.by_class[step_class];
}

void RunHistory::add_step(ProcessStore& process, Process& state, const MeteredStep& step) {
  const capture::HistoryRow& row = step.row;
  store_.add(process.number(), process.process().pid, row);
  if (on_step_) on_step_(process, step);
  // By now all ranks of this collector have joined their group.
  if (row.first <= 1 && row.end() > 1) join_board(process);

  check_for_stall(process, state, step);
  // A window slows the steps of a paused job, which is no slowdown of the job's.
  const bool is_in_window = run_.journal().listening.has_windows && !run_.is_flight_recorder() &&
                            row.has(capture::HistoryRow::kRecorded);
  if (is_in_window) return;
  AnomalyDetector& detector = detector_of(state, step);
  if (&detector != &state.detector) state.detector.add(row);
  const bool is_slow_class = state.slow_class == step.form.step_class();
  std::optional<Incident> noticed = detector.add(row);
  if (noticed &&
      (!state.slowdown || is_slow_class || run_.unix_time() > state.slow_since + kSameSlowdown)) {
    state.slowdown = report(completed(std::move(*noticed), process, step));
    state.slow_class = step.form.step_class();
    state.slow_since = run_.unix_time();
  }
  const std::optional<std::uint64_t> recovery = detector.take_recovery();
  if (Incident* const slowdown = recovery && is_slow_class && state.slowdown
                                     ? incidents_.change(*state.slowdown)
                                     : nullptr)
    slowdown->end_step = recovery;
}

void RunHistory::check_for_stall(ProcessStore& process, Process& state, const MeteredStep& step) {
  std::optional<Incident> stall = detector_of(state, step).stall_in(step.row);
  if (!stall) return;
  if (step.row.has(capture::HistoryRow::kEvaluates) && stall->cause != "blocked") {
    if (board_) board_->post({.step = stall->step});
    return excuse_waits(stall->step);
  }
  // A host that runs ahead of its GPU waits for it every so often, and about as long each time.
  const bool may_wait_for_gpu =
      !run_.journal().no_gpu && (stall->cause.empty() || stall->cause == capture::kCauseInOps);
  if (may_wait_for_gpu && stall->length < state.longest_gpu_wait * 3 / 2) return;
  if (may_wait_for_gpu) state.longest_gpu_wait = stall->length;
  report(completed(std::move(*stall), process, step));
  if (evaluated_step_) excuse_waits(*evaluated_step_);
}

void RunHistory::excuse_waits(std::uint64_t step) {
  evaluated_step_ = step;
  for (const IncidentLog::Id id : incidents_.find([&](const Incident& one) {
         return (one.kind == IncidentKind::stall ||
                 (one.kind == IncidentKind::hang && one.is_over)) &&
                one.unix_time >= stepping_since_ && one.may_be_waiting() &&
                one.is_same_event({.step = step, .last_step = step});
       }))
    incidents_.remove(id);
}

void RunHistory::follow_hang(const StepMeter& meter, Process& state, capture::Ticks now) {
  if (!state.hang) return;
  Hang& hang = *state.hang;
  const trace::Time length = meter.since_progress(now);
  const bool is_over = length < hang.length / 2;
  hang.length = std::max(hang.length, length);
  if (!is_over && hang.length < hang.written * 9 / 8) return;
  hang.written = hang.length;
  if (Incident* const incident = incidents_.change(hang.id)) {
    incident->length = std::max(incident->length, hang.length);
    incident->is_over = is_over;
  }
  if (!is_over) return;
  if (hang_without_threads_ == hang.id) hang_without_threads_.reset();
  state.detector.count_pause(hang.length);
  state.hang.reset();
}

void RunHistory::check_for_hang(ProcessStore& process, Process& state, capture::Ticks now) {
  const StepMeter& meter = process.meter();
  const trace::Time length = meter.since_progress(now);
  const std::optional<trace::Time> shortest = state.detector.shortest_hang();
  if (state.hang || !shortest || length < *shortest || meter.is_shutting_down(now)) return;
  const MeteredStep step = meter.present_step(now);
  Incident hang = completed(state.detector.describe(IncidentKind::hang, step.row), process, step);
  hang.length = length;
  hang.is_over = false;
  state.hang = {report(std::move(hang)), length, length};
  hang_without_threads_ = state.hang->id;
}

Incident RunHistory::completed(Incident incident, ProcessStore& process,
                               const MeteredStep& step) const {
  incident.unix_time = run_.unix_time();
  incident.rank = process.rank();
  const std::string_view cause = incident.cause;
  const bool is_timed = cause == "garbage_collection" || cause == "gil";
  // A step of a slowdown may be too short for its looks to show the right line.
  const bool has_line =
      cause != "cpu_contention" &&
      (incident.kind != IncidentKind::slowdown || incident.cause_time > incident.length * 2 / 3);
  const bool is_long = step.row.length > capture::kShortestStall;
  if (has_line && (is_long || is_timed))
    incident.line = process.meter().own_line(is_timed ? step.stall_stack : step.stack);
  if (!is_timed && process.meter().compiles(step.stack) && incident.kind != IncidentKind::crash) {
    incident.cause = "recompile";
    incident.cause_time = incident.length - incident.usual;
  }
  return incident;
}

IncidentLog::Id RunHistory::report(Incident incident) {
  Notice notice{incident.kind, incident.step, incident.length, incident.usual};
  const IncidentLog::Id id = incidents_.add(std::move(incident));
  if (watched_ && !windows_.has_open_window() &&
      policy_.allows(notice.kind, wire::monotonic_now())) {
    notice.window = std::max(last_window_, windows_.last_number()) + 1;
    notice.start_step = WatchPolicy::start_step(run_.latest_step(), notice.length,
                                                board_ ? kSharedNewsDelay : kLocalNewsDelay);
  }
  if (board_) notice = board_->post(notice);
  if (notice.window != 0) follow(notice);
  return id;
}

void RunHistory::follow(const Notice& notice) {
  if (notice.length == trace::Time{}) return excuse_waits(notice.step);
  // This node's ranks have finished, and another's are cleaning up.
  if (processes_.empty()) return;
  Incident incident{.kind = notice.kind,
                    .step = notice.step,
                    .last_step = notice.step,
                    .length = notice.length,
                    .usual = notice.usual,
                    .unix_time = run_.unix_time()};
  if (watched_ && client_ && notice.window > last_window_) {
    last_window_ = notice.window;
    policy_.count_window(notice.kind, wire::monotonic_now());
    if (!windows_.has_open_window())
      incident.window = std::max(notice.window, windows_.last_number() + 1);
    windows_.ask(
        {wire::format_trace_config(*watched_), "", WatchPolicy::window_for(notice), notice.window},
        client_);
  }
  incidents_.add(std::move(incident));
  if (evaluated_step_) excuse_waits(*evaluated_step_);
}

void RunHistory::join_board(const ProcessStore& process) {
  const auto& entries = run_.journal().processes;
  const auto own = entries.find(process.number());
  if (board_ || own == entries.end()) return;
  const auto place_of = [](const capture::ProcessRankInfo& info) {
    return info.by_torch ? info.by_torch : info.by_launcher;
  };
  std::optional<capture::RankPlace> place = place_of(own->second);
  if (!place) return;
  std::set<std::uint32_t> local;
  for (const auto& [number, info] : entries) {
    const std::optional<capture::RankPlace> other = place_of(info);
    if (other && other->source == place->source) local.insert(other->rank);
  }
  if (own->second.by_launcher) place->launch = own->second.by_launcher->launch;
  if (local.size() < place->world_size) board_.emplace(run_.folder().parent_path(), *place);
}

void RunHistory::end_process(ProcessStore& process, capture::ClockSample now) {
  restart_if_due(process);
  StepMeter& meter = process.meter();
  const std::vector<MeteredStep> steps = meter.take_steps(now, true);
  if (meter.ended_steps() == 0) return;
  Process& state = processes_[process.number()];
  if (state.hang) state.hang->written = {};
  follow_hang(meter, state, now.ticks);
  for (const MeteredStep& step : steps) add_step(process, state, step);
  store_.end_process(process.number());
  processes_.erase(process.number());
  judge_end(process);
}

void RunHistory::judge_end(const ProcessStore& process) {
  const StepMeter& meter = process.meter();
  const StepMeter::Ending& ending = meter.ending();
  const bool has_failed = ending.status ? *ending.status != 0 : ending.exception.has_value();
  const bool is_silent = !ending.status && !ending.exception;
  Incident crash{.kind = IncidentKind::crash,
                 .step = meter.ended_steps(),
                 .last_step = meter.ended_steps(),
                 .unix_time = run_.unix_time(),
                 .rank = process.rank(),
                 .cause = ending.exception.value_or(""),
                 .line = meter.own_line(ending.traceback)};
  const trace::Time now = crash.unix_time;
  std::erase_if(doubtful_, [&](const Doubtful& one) { return now > one.since + kLongestExit; });
  const bool was_stopped = ending.exception == "KeyboardInterrupt" ||
                           is_stop_status(static_cast<int>(ending.status.value_or(0) % 256));
  // A rank that dies is restarted by some launchers, so the job's status may never tell.
  if ((has_failed && !was_stopped) || (is_silent && process.has_died())) {
    doubtful_.push_back({incidents_.add(std::move(crash)), now, is_silent});
  } else if (is_silent) {
    silent_end_ = std::move(crash);
  }
  if (has_failed || !processes_.empty()) return;
  // If the training was over, a pause after its last step was its clean-up.
  for (const IncidentLog::Id id : incidents_.find([&](const Incident& one) {
         return one.kind == IncidentKind::hang && one.step >= meter.ended_steps() &&
                one.unix_time >= stepping_since_;
       })) {
    if (is_silent) doubtful_.push_back({id, now, true});
    if (!is_silent) incidents_.remove(id);
  }
}

void RunHistory::flush(const ReadThreads& read_threads) {
  for (const Notice& notice : board_ ? board_->poll() : std::vector<Notice>()) follow(notice);
  if (const std::optional<IncidentLog::Id> id = hang_without_threads_) {
    // The rings are drained meanwhile, and may show that the job has gone on.
    std::vector<capture::IncidentThread> threads = read_threads();
    Incident* const hang = hang_without_threads_ == id ? incidents_.change(*id) : nullptr;
    if (hang != nullptr && hang->threads.empty()) hang->threads = std::move(threads);
    if (hang_without_threads_ == id) hang_without_threads_.reset();
  }
  store_.flush();
  incidents_.flush();
}

void RunHistory::finish(std::optional<int> wait_status) {
  const int status = wait_status.value_or(0);
  const bool was_stopped =
      was_asked_to_stop_ || (WIFSIGNALED(status) ? is_stop_signal(WTERMSIG(status))
                                                 : is_stop_status(WEXITSTATUS(status)));
  const auto is_recent = [this](trace::Time time) {
    return run_.unix_time() < time + kLongestExit;
  };
  if (status != 0 && !was_stopped && silent_end_ && is_recent(silent_end_->unix_time))
    incidents_.add(std::move(*silent_end_));
  for (const Doubtful& one : doubtful_) {
    const Incident* const incident = incidents_.change(one.id);
    if (incident == nullptr || !is_recent(one.since)) continue;
    // A job that was stopped in a hang has hung.
    if (was_stopped ? incident->kind == IncidentKind::crash : wait_status == 0 && one.is_silent)
      incidents_.remove(one.id);
  }
  board_.reset();
  store_.flush();
  incidents_.flush();
  if (const std::uint64_t lost = store_.unstored_steps(); lost > 0 && !run_.journal().stopped)
    run_.log(capture::HistoryLost{lost});
}

}  // namespace optap::collector
