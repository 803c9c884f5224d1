#include "collector/collector.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "collector/history/thread_dump.hpp"
#include "collector/host/procfs.hpp"
#include "collector/host/rank_env.hpp"
#include "formats/base/escape.hpp"
#include "formats/base/secrets.hpp"
#include "formats/capture/directory_layout.hpp"
#include "formats/capture/resources.hpp"

namespace optap::collector {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::nanoseconds kMinPollInterval = 250us;
constexpr std::chrono::nanoseconds kMaxPollInterval = 16ms;
constexpr std::chrono::nanoseconds kCheckPeriod = 250ms;
constexpr std::chrono::nanoseconds kFlushPeriod = 500ms;
/// These bound the interval between searches for untraced descendants.
constexpr std::chrono::nanoseconds kShortestSearch = 1s;
constexpr std::chrono::nanoseconds kLongestSearch = 30s;
constexpr std::size_t kMaxUntracedEntries = 20;
/// A job may start workers for days. Beyond so many, their totals are added up.
constexpr std::size_t kMostEndedProcesses = 1000;

wire::Session new_session(const CollectorOptions& options, const wire::UniqueFd& socket) {
  wire::Session session = wire::new_session();
  if (socket) session.socket_name.assign(name_of_socket(socket));
  if (!socket && options.starter == wire::Starter::launcher) session.listener = getpid();
  session.starter = options.starter;
  session.has_windows = options.has_windows;
  session.follows_forks = options.follows_forks;
  session.keeps_history = options.keeps_history;
  session.sources = options.sources;
  return session;
}

/// Masks the command's secrets, and cuts it so that it leaves most of a small size cap to the ops.
std::vector<std::string> command_to_store(const CollectorOptions& options) {
  std::vector<std::string> words;
  std::uint64_t left = options.limits.max_bytes / 8;
  for (std::string& word : text::mask_secrets(options.command)) {
    const bool fits = word.size() < left;
    words.push_back(fits ? std::move(word) : word.substr(0, left) + "...");
    if (!fits) break;
    left -= words.back().size() + 1;
  }
  return words;
}

capture::RunStarted new_start(const CollectorOptions& options, capture::ClockSample origin) {
  return {.command = command_to_store(options),
          .host = host_name(),
          .step_marker = options.step_marker,
          .sources = options.sources,
          .origin = origin,
          .unix_time = origin.monotonic + unix_offset()};
}

std::uint64_t room_for_samples(const DiskLimits& limits) {
  const auto* const kept =
      limits.keep_last ? std::get_if<std::uint64_t>(&*limits.keep_last) : nullptr;
  return std::min(limits.max_bytes, kept != nullptr ? *kept : UINT64_MAX) / 4;
}

/// Aims to find the fullest ring about a fifth full. Each wake-up costs the processor's caches.
std::chrono::nanoseconds next_poll_interval(std::chrono::nanoseconds interval, double fullest) {
  if (fullest > 1.0 / 2) return {};
  if (fullest > 1.0 / 3) return interval / 2;
  return fullest < 1.0 / 8 ? std::clamp(interval * 2, kMinPollInterval, kMaxPollInterval)
                           : interval;
}

/// Returns the nearest one, or null. A shell or a fork server may stand between them.
TracedProcess* traced_ancestor(pid_t pid, pid_t parent, const TracedProcesses& live) {
  constexpr int kMostGenerations = 8;
  // A short-lived worker has gone by now, and what it said of its parent is all there is.
  if (const pid_t seen = parent_of(pid); seen != 0) parent = seen;
  for (int up = 0; up < kMostGenerations && parent > 0; ++up, parent = parent_of(parent)) {
    for (const auto& process : live) {
      if (process->pid() == parent) return process.get();
    }
  }
  return nullptr;
}

}  // namespace

Collector::Collector(const CollectorOptions& options, wire::UniqueFd socket)
    : options_(options),
      session_(new_session(options, socket)),
      start_(new_start(options, sample_clock(session_.tick_source))),
      listener_(
          socket ? std::move(socket) : wire::listen_at(session_.socket_name.view()), options.owner,
          [this](std::string text) { log_untraced(std::move(text)); },
          [this](wire::PayloadKind payload_kind, std::string_view bytes) {
            if (payload_kind == wire::PayloadKind::content) return blobs_.add(bytes);
            store_.store_resource(bytes, capture::kCubinSuffix);
          }),
      server_(fmt::format("{}{}", session_.socket_name.view(), control::kSocketSuffix),
              options.owner),
      store_(options.capture, start_, options.limits),
      symbols_(options.cells),
      sampler_(room_for_samples(options.limits), options.cells),
      windows_(store_, live_, session_, options.step_marker,
               [this](std::uint32_t number, control::Saved saved, std::shared_ptr<Client> client) {
                 blobs_.flush();
                 if (on_saved_) return on_saved_(number, std::move(saved), std::move(client));
                 client->reply(std::move(saved));
               }) {
  if (options.has_windows && options.starter != wire::Starter::attacher)
    mailbox_.emplace(store_.folder());
  store_.log(capture::Listening{server_.name(), options.has_windows});
  if (options.watches) store_.log(capture::Watched{});
  if (options.reports_calls) windows_.report_calls();
  if (options.keeps_history)
    history_.emplace(store_, windows_,
                     options.watches ? std::optional(options.sources) : std::nullopt);
  if (auto task = launcher_rank_of(getpid()))
    store_.log(capture::CollectorPlaced{std::move(*task)});
}

Collector::~Collector() = default;

bool Collector::work(int wake) {
  release_exiting();
  watched_.assign({{wake, POLLIN, 0}, {listener_.descriptor(), POLLIN, 0}});
  server_.watch(watched_);
  const timespec interval{.tv_sec = 0,
                          .tv_nsec = std::clamp(max_poll_interval_, 0ns, poll_interval_).count()};
  ppoll(watched_.data(), watched_.size(), &interval, nullptr);

  const std::chrono::nanoseconds now = wire::monotonic_now();
  if (now >= next_check_) {
    next_check_ = now + kCheckPeriod;
    check_processes();
    log_untraced_descendants(now);
  }
  drain();
  if (now >= next_flush_ || (history_ && history_->needs_flush())) {
    next_flush_ = now + kFlushPeriod;
    flush();
  }
  const bool is_woken = watched_[0].revents != 0;
  if (watched_[2].revents != 0 || server_.has_callers()) {
    for (ControlServer::Call& call : server_.serve()) answer(std::move(call));
  }
  if (mailbox_) {
    for (ControlServer::Call& call : mailbox_->serve()) answer(std::move(call));
  }
  return is_woken;
}

// A process can be slow to read, so the rings are drained meanwhile.
std::map<pid_t, std::vector<PresentThread>> Collector::read_present_threads() {
  std::map<pid_t, PresentThreads> asked;
  for (const auto& process : live_) asked[process->pid()] = process->samples().ask_for_threads();
  const std::chrono::nanoseconds deadline = wire::monotonic_now() + kPresentThreadsTimeout;
  std::map<pid_t, std::vector<PresentThread>> present;
  for (auto& [pid, threads] : asked) {
    if (!threads.valid()) continue;
    const auto is_ready = [&](std::chrono::nanoseconds within) {
      return threads.wait_for(within) == std::future_status::ready;
    };
    while (wire::monotonic_now() < deadline && !is_ready(poll_interval_)) drain();
    if (is_ready(0ns)) present[pid] = threads.get();
  }
  return present;
}

void Collector::answer(ControlServer::Call call) {
  Client& client = *call.client;
  if (auto* const window = std::get_if<control::AskWindow>(&call.request)) {
    max_poll_interval_ = {};
    if (options_.has_windows) return windows_.ask(std::move(*window), call.client);
    return client.reply(control::Refusal{
        "the job is recorded from start to end, and `optap summary` reads it as it runs; to "
        "trigger windows, start it with --paused or --keep-last"});
  }
  const auto activity =
      options_.has_windows ? windows_.activity() : control::Activity::recording_all;
  client.reply(control::JobState{store_.folder().string(), text::shell_command(start_.command),
                                 wire::format_trace_config(options_.sources),
                                 static_cast<std::uint64_t>(activity),
                                 static_cast<std::uint64_t>(options_.pid), windows_.last_number()});
  send_process_states(client, std::get<control::AskState>(call.request).with_threads != 0);
  client.reply(control::StateEnds{});
}

void Collector::send_process_states(Client& client, bool with_threads) {
  std::map<pid_t, std::vector<PresentThread>> present;
  if (with_threads) present = read_present_threads();
  const capture::ClockSample now = sample_clock(session_.tick_source);
  for (const auto& process : live_) {
    const auto entry = store_.journal().processes.find(process->store().number());
    const std::optional<capture::RankPlace> rank =
        entry != store_.journal().processes.end() ? entry->second.by_torch : std::nullopt;
    client.reply(control::ProcessState{static_cast<std::uint64_t>(process->pid()),
                                       process->store().process().program,
                                       options_.has_windows ? process->steps() : control::kNone,
                                       rank ? rank->rank : control::kNone, process->is_awake()});
    if (with_threads)
      process->send_thread_states(start_.origin, now, std::move(present[process->pid()]), client);
  }
}

void Collector::catch_up() {
  drain();  // A process must be known before it can be found gone.
  check_processes();
  drain();
  flush();
}

void Collector::finish(std::optional<int> wait_status) {
  gpus_.stop();
  listener_.close();
  for (ControlServer::Call& call : server_.serve()) answer(std::move(call));
  server_.close();
  windows_.finish(wire::read_ticks(session_.tick_source));
  blobs_.flush();
  if (history_) history_->finish(wait_status);
  for (const auto& process : live_) {
    unstored_ops_ += process->store().unstored_ops();
    process->dismiss();
  }
  store_.log(capture::RunEnded{admitted_, unstored_ops_ + store_.evicted_ops(), wait_status,
                               wire::monotonic_now() - start_.origin.monotonic});
  if (mailbox_) mailbox_->close();
  release_exiting();
}

void Collector::release_exiting() {
  for (const wire::SharedControl& control : std::exchange(exiting_, {}))
    control.block().send({.kind = wire::CommandKind::leave});
}

RunStats Collector::stats() const {
  RunStats run{.id = capture::run_of(store_.folder()),
               .journal = store_.journal(),
               .processes = ended_,
               .step_marker = start_.step_marker,
               .bytes = store_.bytes(),
               .live = true};
  StepLeader leader = step_leader_;
  for (const auto& process : live_) {
    const ProcessStore& one = process->store();
    run.processes.push_back(one.stats());
    if (one.counted_steps() > leader.steps) leader = {one.number(), one.counted_steps()};
  }
  run.merged_processes = merged_processes_;
  run.counted_steps = leader.steps;
  if (history_) run.incidents = history_->incidents().kinds();
  run.held_steps = store_.segments().steps_of(leader.process);
  std::ranges::sort(run.processes, {}, [](const ProcessStats& one) { return one.process.start; });
  return run;
}

// A process is marked gone before this, so that it has no connection left in the socket's queue.
void Collector::drain() {
  const capture::ClockSample now = sample_clock(session_.tick_source);
  const wire::Ticks horizon = now.ticks;
  for (Registration& registration : listener_.take_registrations()) {
    admit(std::move(registration));
  }
  double fullest = 0;
  std::erase_if(live_, [&](const std::unique_ptr<TracedProcess>& process) {
    if (process->is_exiting()) process->check(horizon);
    if (!process->is_gone() && !process->is_exiting()) {
      fullest = std::max(fullest, process->drain(horizon, windows_.ordered()));
      gpus_.update(process->pid(), process->store(), process->records_gpu());
      if (history_) history_->update(process->store(), now);
      return false;
    }
    gpus_.remove(process->store());
    if (auto control = process->finish(horizon, windows_.ordered()))
      exiting_.push_back(std::move(*control));
    blobs_.flush();
    if (history_) history_->end_process(process->store(), now);
    keep_stats(process->store());
    unstored_ops_ += process->store().unstored_ops();
    return true;
  });
  poll_interval_ = next_poll_interval(poll_interval_, fullest);
  max_poll_interval_ = options_.has_windows ? windows_.advance(horizon) : kMaxPollInterval;
}

void Collector::keep_stats(const ProcessStore& ended) {
  if (ended.counted_steps() > step_leader_.steps)
    step_leader_ = {ended.number(), ended.counted_steps()};
  ProcessStats stats = ended.stats();
  if (ended_.size() < kMostEndedProcesses ||
      (step_leader_.process == ended.number() && step_leader_.steps > 0))
    return ended_.push_back(std::move(stats));
  ProcessStats& sum = ended_[kMostEndedProcesses - 1];
  if (sum.has_events() && stats.has_events()) ++merged_processes_;
  for (const auto total :
       {&ProcessStats::ops, &ProcessStats::active_threads, &ProcessStats::unfinished_ops,
        &ProcessStats::partial_arguments, &ProcessStats::dropped_ops, &ProcessStats::dropped_ends,
        &ProcessStats::gaps, &ProcessStats::dropped_allocations, &ProcessStats::dropped_calls,
        &ProcessStats::track_events, &ProcessStats::dropped_track_events})
    sum.*total += stats.*total;
  sum.stalled += stats.stalled;
  for (std::size_t kind = 0; kind < sum.gpu.counts.size(); ++kind)
    sum.gpu.counts[kind] += stats.gpu.counts[kind];
}

void Collector::admit(Registration registration) {
  const wire::Hello& hello = registration.hello;
  TracedProcess* owner = nullptr;
  for (const auto& process : live_) {
    if (process->pid() != registration.pid) continue;
    const wire::Ticks start = process->store().process().start;
    if (start == hello.process_start) {
      owner = process.get();
    } else if (start < hello.process_start) {
      process->mark_gone();  // It has become another program, by exec.
    }
  }
  if (owner == nullptr) {
    const capture::ProcessInfo info{hello.pid, hello.parent_pid, std::string(hello.program.view()),
                                    hello.process_start};
    const auto make_merger = [this](ProcessStore& store) {
      return RingMerger(
          session_.tick_source, store, symbols_,
          [this](std::string text) { log_untraced(std::move(text)); },
          [this](std::string_view bytes) { blobs_.add(bytes); });
    };
    live_.push_back(std::make_unique<TracedProcess>(
        registration.pid, ProcessStore(store_, admitted_++, info, start_, session_), make_merger,
        sampler_));
    owner = live_.back().get();
    TracedProcess* const ancestor = traced_ancestor(registration.pid, hello.parent_pid, live_);
    owner->store().log_birth(registration.pid, ancestor != nullptr
                                                   ? std::optional(ancestor->store().number())
                                                   : std::nullopt);
    if (ancestor != nullptr) owner->samples().follow(ancestor->samples());
    if (!options_.has_windows) owner->sample_throughout(options_.sources);
  }
  if (auto* const file = std::get_if<wire::UniqueFd>(&registration.memory))
    return owner->samples().add_file(owner->pid(), hello, std::move(*file), session_.tick_source);
  if (auto* const ring = std::get_if<wire::SharedRing>(&registration.memory))
    return owner->add_ring(hello, std::move(*ring));
  owner->add_control(std::move(std::get<wire::SharedControl>(registration.memory)));
  ++joined_;
  if (options_.has_windows) return windows_.admit(*owner);
  wire::ControlCommand whole{.kind = wire::CommandKind::record_all};
  whole.sources.assign(wire::format_trace_config(options_.sources));
  whole.job_marker.assign(options_.step_marker);
  owner->give(whole);
}

void Collector::check_processes() {
  const wire::Ticks before = wire::read_ticks(session_.tick_source);
  for (const auto& process : live_) process->check(before);
  listener_.check_tokens();
}

// It searches ever more rarely, since a job starts its processes early and pays for the search.
void Collector::log_untraced_descendants(std::chrono::nanoseconds now) {
  if (options_.starter != wire::Starter::launcher || now < next_search_) return;
  next_search_ = now + std::clamp<std::chrono::nanoseconds>((now - start_.origin.monotonic) / 8,
                                                            kShortestSearch, kLongestSearch);
  // Otherwise the launcher has gone, and its pid may be another's.
  if (getppid() != options_.pid) return;
  const auto is_traced = [this](pid_t pid) {
    return std::ranges::any_of(live_, [pid](const auto& one) { return one->pid() == pid; });
  };
  for (std::string& text : find_untraced_descendants(options_.pid, is_traced))
    log_untraced(std::move(text));
}

void Collector::flush() {
  blobs_.flush();
  for (const auto& process : live_) process->store().flush();
  if (!history_) return;
  history_->flush([this] {
    ThreadDump dump(options_.sources.has("python_stacks"));
    send_process_states(dump, true);
    return std::move(dump).threads();
  });
}

void Collector::log_untraced(std::string text) {
  const std::vector<std::string>& logged = store_.journal().untraced_entries;
  if (logged.size() > kMaxUntracedEntries || std::ranges::find(logged, text) != logged.end())
    return;
  if (logged.size() == kMaxUntracedEntries)
    text = "more threads are not traced than are listed here";
  store_.log(capture::UntracedEntry{std::move(text)});
}

}  // namespace optap::collector
