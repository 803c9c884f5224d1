#include "tools/analysis/steps/interval_sweep.hpp"

#include <algorithm>
#include <utility>

namespace optap::tools {
namespace {

/// A device's clock and the host's may disagree by this much.
constexpr std::chrono::microseconds kClockSlack{20};

constexpr auto kWaiting = static_cast<std::size_t>(GpuPart::idle);
constexpr auto kCommunicating = static_cast<std::size_t>(GpuPart::communication);

}  // namespace

void IntervalSweep::add(Span span) {
  span.end = std::max(span.begin, span.end);
  unread_.push_back(std::move(span));
  if (unread_.size() >= 2 * kept_) read(kept_);
}

void IntervalSweep::finish() {
  read(0);
  advance(trace::Time::max());
}

void IntervalSweep::read(std::size_t kept) {
  if (!std::ranges::is_sorted(unread_, {}, &Span::begin))
    std::ranges::sort(unread_, {}, &Span::begin);
  const auto last = unread_.end() - static_cast<std::ptrdiff_t>(kept);
  for (auto span = unread_.begin(); span != last; ++span) take(std::move(*span));
  unread_.erase(unread_.begin(), last);
}

void IntervalSweep::take(Span span) {
  if (span.end < now_) return;
  span.begin = std::max(span.begin, now_);
  advance(span.begin);
  const std::optional<Span>& wait = latest_[kWaiting];
  if (last_work_ != nullptr && !is_idle_ && span.begin > last_work_->end) {
    is_idle_ = true;
    const trace::Time idle_since = last_work_->end;
    ended_wait_ = wait && wait->begin < idle_since && wait->end + kClockSlack >= idle_since
                      ? wait
                      : std::nullopt;
  }
  const bool is_work = span.part != GpuPart::idle;
  if (is_work && std::exchange(is_idle_, false)) {
    // A wait that goes on is for this work too, and so did not hold it up.
    const bool was_ended =
        ended_wait_ && ended_wait_->end <= span.begin + kClockSlack && ended_wait_->end < span.end;
    visitor_.on_idle_gap({*last_work_, span, was_ended ? &*ended_wait_ : nullptr});
  }
  std::optional<Span>& latest = latest_[static_cast<std::size_t>(span.part)];
  if (latest && latest->end > span.end) return;
  latest = std::move(span);
  if (is_work && (last_work_ == nullptr || latest->end >= last_work_->end)) last_work_ = &*latest;
}

// Every span that is kept has begun by now, so each part runs from now until its span ends.
void IntervalSweep::advance(trace::Time time) {
  const std::optional<Span>& communication = latest_[kCommunicating];
  for (std::size_t part = 0; part < kWaiting; ++part) {
    const std::optional<Span>& work = latest_[part];
    while (work && now_ < std::min(work->end, time)) {
      const bool communicates = communication && communication->end > now_;
      const trace::Time until =
          std::min({work->end, time, communicates ? communication->end : time});
      visitor_.on_busy(now_, until, *work, communicates);
      now_ = until;
    }
  }
  now_ = time;
}

}  // namespace optap::tools
