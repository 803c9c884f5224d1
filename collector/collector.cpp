#include "collector/collector.hpp"

#include <fmt/format.h>
#include <poll.h>

#include <algorithm>
#include <array>

#include "collector/host.hpp"
#include "collector/process_drain.hpp"
#include "collector/process_store.hpp"
#include "formats/capture/folder.hpp"
#include "formats/capture/resources.hpp"

namespace optap::collector {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::nanoseconds kShortestNap = 250us;
constexpr std::chrono::nanoseconds kLongestNap = 16ms;
constexpr std::chrono::nanoseconds kCheckPeriod = 250ms;
constexpr std::chrono::nanoseconds kFlushPeriod = 500ms;
constexpr std::size_t kMaxMishaps = 20;

wire::Session new_session(const CollectorOptions& options) {
  wire::Session session = wire::new_session();
  session.sources = options.sources;
  return session;
}

capture::RunStarted new_start(const CollectorOptions& options, capture::ClockSample origin) {
  return {.command = options.command,
          .host = host_name(),
          .step_marker = options.step_marker,
          .sources = options.sources,
          .origin = origin,
          .unix_time = origin.monotonic + unix_offset()};
}

/// Aims to find the fullest ring about a fifth full. Each nap costs the processor's caches.
std::chrono::nanoseconds next_nap(std::chrono::nanoseconds nap, double fullest) {
  if (fullest > 1.0 / 2) return {};
  if (fullest > 1.0 / 3) return nap / 2;
  return fullest < 1.0 / 8 ? std::clamp(nap * 2, kShortestNap, kLongestNap) : nap;
}

}  // namespace

struct Collector::LiveProcess {
  LiveProcess(Collector& collector, const Arrival& first)
      : watch(first.pid),
        start(first.hello.process_start),
        store(collector.store_, collector.admitted_++,
              {first.hello.pid, first.hello.parent_pid, std::string(first.hello.program.view()),
               start},
              collector.start_, collector.session_.tick_source),
        drain(collector.session_.tick_source, store, collector.symbols_,
              [&collector](std::string text) { collector.note_mishap(std::move(text)); }) {}

  ProcessWatch watch;
  wire::Ticks start;
  wire::Ticks last_seen;
  bool gone = false;
  ProcessStore store;
  ProcessDrain drain;
};

Collector::Collector(const CollectorOptions& options)
    : session_(new_session(options)),
      start_(new_start(options, sample_clock(session_.tick_source))),
      listener_(
          session_, [this](std::string text) { note_mishap(std::move(text)); },
          [this](wire::Enclosure /*cubin*/, std::string_view bytes) {
            store_.keep(bytes, capture::kCubinSuffix);
          }),
      store_(options.capture, start_, options.limits) {}

Collector::~Collector() = default;

bool Collector::work(int wake) {
  std::array<pollfd, 2> watched{{{wake, POLLIN, 0}, {listener_.descriptor(), POLLIN, 0}}};
  const timespec nap{.tv_sec = 0, .tv_nsec = nap_.count()};
  ppoll(watched.data(), watched.size(), &nap, nullptr);

  const std::chrono::nanoseconds now = wire::monotonic_now();
  if (now >= next_check_) {
    next_check_ = now + kCheckPeriod;
    check_processes();
  }
  drain();
  if (now >= next_flush_) {
    next_flush_ = now + kFlushPeriod;
    flush();
  }
  return watched[0].revents != 0;
}

void Collector::catch_up() {
  drain();  // A process must be known before it can be found gone.
  check_processes();
  drain();
  flush();
}

void Collector::finish(std::optional<int> wait_status) {
  listener_.close();
  store_.note(capture::RunEnded{admitted_, unstored_ops_, wait_status});
}

RunSurvey Collector::survey() const {
  RunSurvey run{.id = capture::run_id(start_.unix_time),
                .journal = store_.journal(),
                .processes = ended_,
                .step_marker = start_.step_marker,
                .bytes = store_.bytes(),
                .live = true};
  for (const auto& process : live_) run.processes.push_back(process->store.survey());
  std::ranges::sort(run.processes, {}, [](const ProcessSurvey& one) { return one.process.start; });
  return run;
}

// A process is marked gone before this, so that it has no call left in the socket's queue.
void Collector::drain() {
  const wire::Ticks horizon = wire::read_ticks(session_.tick_source);
  for (Arrival& arrival : listener_.take_arrivals()) {
    admit(std::move(arrival));
  }
  double fullest = 0;
  std::erase_if(live_, [&](const std::unique_ptr<LiveProcess>& process) {
    if (!process->gone) {
      fullest = std::max(fullest, process->drain.drain(horizon));
      return false;
    }
    process->drain.finish(process->last_seen);
    process->store.close(process->last_seen);
    ended_.push_back(process->store.survey());
    unstored_ops_ += process->store.unstored_ops();
    return true;
  });
  nap_ = next_nap(nap_, fullest);
}

void Collector::admit(Arrival arrival) {
  LiveProcess* owner = nullptr;
  for (const auto& process : live_) {
    if (process->watch.pid() != arrival.pid) continue;
    if (process->start == arrival.hello.process_start) {
      owner = process.get();
    } else if (process->start < arrival.hello.process_start) {
      process->gone = true;  // It has become another program, by exec.
    }
  }
  if (owner == nullptr)
    owner = live_.emplace_back(std::make_unique<LiveProcess>(*this, arrival)).get();
  owner->drain.add_ring(arrival.hello, std::move(arrival.memory));
}

void Collector::check_processes() {
  const wire::Ticks before = wire::read_ticks(session_.tick_source);
  for (const auto& process : live_) {
    process->gone = !process->watch.is_alive();
    if (!process->gone) process->last_seen = before;
  }
}

void Collector::flush() {
  for (const auto& process : live_) process->store.flush();
}

void Collector::note_mishap(std::string text) {
  const std::vector<std::string>& noted = store_.journal().mishaps;
  if (noted.size() > kMaxMishaps || std::ranges::find(noted, text) != noted.end()) return;
  if (noted.size() == kMaxMishaps) text = "more threads are not traced than are listed here";
  store_.note(capture::Mishap{std::move(text)});
}

}  // namespace optap::collector
