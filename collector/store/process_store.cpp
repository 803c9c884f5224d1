#include "collector/store/process_store.hpp"

#include <algorithm>
#include <utility>

#include "collector/host/procfs.hpp"
#include "collector/host/rank_env.hpp"
#include "formats/control/messages.hpp"
#include "formats/wire/rank_list.hpp"

namespace optap::collector {
namespace {

constexpr std::chrono::seconds kQuietSample{1};

/// The collector times so many steps of a plain run for its closing lines.
constexpr std::uint64_t kMostScannedSteps = 1 << 17;
constexpr std::uint64_t kMostConnections = 4096;

}  // namespace

ProcessStore::ProcessStore(RunStore& run, std::uint32_t number, const capture::ProcessInfo& process,
                           const capture::RunStarted& start, const wire::Session& session)
    : run_(run),
      segment_{.process = number},
      process_(process),
      tick_source_(session.tick_source),
      writer_({process, start.origin}),
      scanner_(start.step_marker, true),
      has_windows_(session.has_windows),
      scans_ops_(!has_windows_),
      is_in_window_(!has_windows_) {
  if (session.keeps_history)
    meter_ =
        std::make_unique<StepMeter>(process.pid, start.origin, start.step_marker, is_in_window_);
  segment_.first_step = present_step();
  size_segments();
  scanner_.on_record(start.origin);
  if (has_windows_) writer_.pause();
}

void ProcessStore::flush_if_full(std::size_t new_records) {
  unchecked_records_ += new_records;
  if (unchecked_records_ < 32) return;
  unchecked_records_ = 0;
  if (writer_.pending_bytes() >= chunk_bytes_) flush();
}

void ProcessStore::on_begin(const capture::Begin& begin) {
  if (is_in_window_) ++seen_ops_;
  if (scans_ops_) scanner_.on_begin(begin);
  if (meter_) meter_->on_begin(begin);
  writer_.on_begin(begin);
  flush_if_full();
}

void ProcessStore::on_end(const capture::End& end) {
  if (scans_ops_) scanner_.on_end(end);
  if (meter_) meter_->on_end(end);
  writer_.on_end(end);
}

void ProcessStore::on_ops(const capture::OpBatch& batch) {
  if (is_in_window_) seen_ops_ += batch.begins();
  if (scans_ops_) scanner_.on_ops(batch);
  if (meter_) meter_->on_ops(batch);
  writer_.on_ops(batch);
  flush_if_full(batch.records.size());
}

void ProcessStore::on_record(const capture::Record& record) {
  const auto* const metadata = std::get_if<capture::Metadata>(&record);
  if (meter_) meter_->on_record(record);
  if (metadata != nullptr && std::holds_alternative<wire::CountedStep>(metadata->record)) {
    counted_steps_ =
        std::min(std::get<wire::CountedStep>(metadata->record).steps, control::kMostSteps);
    return run_.count_step(counted_steps_);
  }
  if (const auto* const call =
          metadata != nullptr ? std::get_if<wire::ModelCall>(&metadata->record) : nullptr;
      call != nullptr && call->is(wire::CallEdge::withdraws) &&
      (call->serves & wire::ModelCall::kHistory) != 0 && std::exchange(counted_steps_, 0) > 0)
    run_.count_step(0);
  const auto* const step =
      metadata != nullptr ? std::get_if<wire::StepEnded>(&metadata->record) : nullptr;
  if (observe(record)) scanner_.on_record(record);
  if (step != nullptr) count_step(*step);
  writer_.on_record(record);
  flush_if_full();
  if (step != nullptr && step->steps >= excerpt_.stop_step) close_excerpt({step->ticks});
}

bool ProcessStore::observe(const capture::Record& record) {
  if (std::holds_alternative<capture::Launch>(record)) {
    has_launched_ |= is_in_window_;
    return scans_ops_;
  }
  if (const auto* const metadata = std::get_if<capture::Metadata>(&record)) {
    follow_rank(metadata->record);
    if (const auto* const loss = std::get_if<wire::GpuLoss>(&metadata->record))
      run_.drops()[wire::Dropped::gpu_record] += loss->dropped;
    return scans_ops_ || wire::is_lasting(metadata->record);
  }
  if (const auto* const gap = std::get_if<capture::Gap>(&record)) {
    if (is_in_window_) unstored_drops_ += gap->dropped[wire::Dropped::op];
    for (std::size_t kind = 0; is_in_window_ && kind < gap->dropped.counts.size(); ++kind)
      run_.drops().counts[kind] += gap->dropped.counts[kind];
    return is_in_window_;
  }
  if (std::holds_alternative<capture::Sample>(record)) return is_in_window_;
  // The running totals take a thread and the one that it replaces for one.
  const auto* const start = std::get_if<capture::ThreadStart>(&record);
  if (start == nullptr || !start->replaces) return true;
  ++replaced_threads_;
  return false;
}

void ProcessStore::log_birth(pid_t pid, std::optional<std::uint32_t> ancestor) {
  pid_ = pid;
  const std::optional<capture::RankPlace> place = launcher_rank_of(pid);
  if ((!ancestor && !place) || run_.journal().stopped) return;
  run_.log(capture::ProcessBorn{number(), ancestor, place, run_.unix_time()});
  if (!ancestor) run_.log(capture::RendezvousSeen{number(), rendezvous_of(pid)});
}

void ProcessStore::follow_rank(const wire::MetadataRecord& record) {
  constexpr std::size_t kLongestPort = 16;
  if (std::holds_alternative<wire::RankLeft>(record)) is_in_world_ = false;
  const auto* const joined = std::get_if<wire::RankJoined>(&record);
  if (joined == nullptr || joined->rank >= joined->world_size ||
      joined->world_size > wire::kMostRanks || run_.journal().stopped)
    return;
  is_in_world_ = true;
  capture::RankPlace place{capture::RankSource::torch, static_cast<std::uint32_t>(joined->rank),
                           static_cast<std::uint32_t>(joined->world_size)};
  if (!joined->port.empty())
    place.launch.assign(capture::kPortLaunch).append(joined->port, 0, kLongestPort);
  run_.log(capture::ProcessRanked{number(), std::move(place), run_.unix_time()});
  run_.log(capture::RendezvousSeen{
      number(), rendezvous_of(pid_),
      connections_of(pid_, std::min(kMostConnections, run_.room_to_save() / 2048))});
}

void ProcessStore::count_step(const wire::StepEnded& step) {
  ended_steps_ = step.steps;
  if (step.steps >= excerpt_.start_step) open_excerpt({step.ticks});
  if (writer_.is_recording()) segment_.steps.add({1, step.steps, step.steps});
  if (step.steps > kMostScannedSteps) scans_ops_ = false;
}

void ProcessStore::flush() {
  if (scans_ops_) scanner_.on_record(sample_clock(tick_source_));
  const std::chrono::nanoseconds now = wire::monotonic_now();
  const bool is_old = segment_begun_ && writer_.is_recording() &&
                      (now - *segment_begun_ > run_.segments().segment_age() ||
                       run_.segments().segment_bytes() == 0);
  if (writer_.has_pending()) last_activity_ = now;
  // A sample of the clock shows a reader how long a rank has been silent, as in a hang.
  const bool is_silent = is_in_world_ && writer_.is_recording() && now >= next_sample_;
  if (!writer_.has_pending() && !is_old && !is_silent) return;
  next_sample_ = now + std::max<std::chrono::nanoseconds>(kQuietSample, (now - last_activity_) / 8);
  store_piece(is_old);
}

// A chunk is stored whole or not at all, so under a small cap it is small too.
void ProcessStore::size_segments() {
  const std::uint64_t bytes = run_.segments().segment_bytes();
  writer_.limit_segments(bytes);
  chunk_bytes_ = std::clamp<std::uint64_t>(bytes, 8 << 10, 256 << 10);
}

// Once storing has stopped, the writer still knows where each thread is.
void ProcessStore::store_piece(bool ends_segment, bool ends_process) {
  size_segments();
  capture::ProcessWriter::Piece piece = writer_.flush(sample_clock(tick_source_), ends_segment);
  piece.is_last |= ends_process;
  segment_begun_ =
      piece.is_last ? std::nullopt : std::optional(segment_begun_.value_or(wire::monotonic_now()));
  segment_.dropped_ops = unstored_drops_;
  segment_.last_step = present_step();
  const RunStore::Outcome outcome = run_.append(segment_, piece);
  segment_.first_step = segment_.last_step;
  if (outcome == RunStore::Outcome::stopped) return writer_.pause();
  stored_ops_ += piece.ops;
  unstored_drops_ = 0;
  if (!run_.journal().evictions.empty()) scans_ops_ = false;
  if (outcome == RunStore::Outcome::stored) return;
  writer_.abandon(piece.segment);
  segment_begun_.reset();
}

void ProcessStore::close(wire::Ticks last_seen) {
  has_died_ = std::exchange(is_in_world_, false);
  if (has_died_) run_.log(capture::RankDied{number()});
  writer_.process_exit(last_seen);
  if (scans_ops_) scanner_.on_record(sample_clock(tick_source_));
  if (writer_.has_pending()) store_piece(false, true);
  run_.end_process(segment_, has_died_, counted_steps_ > 0);
  closed_ = true;
}

void ProcessStore::open_window(std::uint32_t number, std::optional<wire::Ticks> ticks) {
  // What a flight recorder's job records for a trigger is the recorder's too.
  segment_.window = run_.is_flight_recorder() ? capture::kRecent : number;
  if (segment_.window != number) segment_.saved_in = number;
  if (excerpt_.start_step == 0 && excerpt_.phase == WindowPhase::outside) {
    segment_.saved_in = excerpt_.on_opened();
    excerpt_.phase = WindowPhase::recording;
  }
  is_in_window_ = true;
  segment_.first_step = present_step();
  if (meter_) meter_->set_recording(true, ticks.value_or(process_.start));
  const auto later =
      run_.is_flight_recorder() ? capture::Predecessor::either : capture::Predecessor::previous;
  if (ticks) return writer_.open_window(*ticks, later);
  writer_.open_at_start(later);
}

void ProcessStore::close_window(wire::Ticks ticks) {
  is_in_window_ = false;
  if (meter_) meter_->set_recording(false, ticks);
  if (writer_.is_recording()) writer_.close_window(ticks);
}

void ProcessStore::pause() {
  if (writer_.has_pending()) store_piece(false);
  writer_.pause();
  run_.close(segment_);
  segment_.saved_in.reset();
}

void ProcessStore::end_segment_at(wire::Ticks ticks) {
  if (!writer_.is_recording()) return;
  writer_.mark_window_end(ticks);
  store_piece(true);
}

void ProcessStore::order_excerpt(const wire::ControlCommand& command,
                                 std::function<std::uint32_t()> on_opened) {
  const bool records = command.kind == wire::CommandKind::record;
  excerpt_ = {excerpt_.phase, records ? command.start_step : wire::kNoStep, command.stop_step,
              std::move(on_opened)};
  if (!records) close_excerpt(wire::read_ticks(tick_source_));
  if (excerpt_.start_step == 0) open_excerpt(wire::read_ticks(tick_source_));
}

void ProcessStore::open_excerpt(wire::Ticks ticks) {
  if (excerpt_.phase != WindowPhase::outside || !writer_.is_recording()) return;
  end_segment_at(ticks);
  segment_.saved_in = excerpt_.on_opened();
  excerpt_.phase = WindowPhase::recording;
}

void ProcessStore::close_excerpt(wire::Ticks ticks) {
  if (excerpt_.phase != WindowPhase::recording) return;
  end_segment_at(ticks);
  segment_.saved_in.reset();
  excerpt_.phase = WindowPhase::done;
}

void ProcessStore::leave_excerpt() {
  close_excerpt(wire::read_ticks(tick_source_));
  excerpt_ = {};
}

std::uint64_t ProcessStore::present_step() const {
  return counted_steps_ > 0 ? counted_steps_ : run_.latest_step();
}

std::optional<std::uint32_t> ProcessStore::rank() const {
  const auto entry = run_.journal().processes.find(number());
  if (entry == run_.journal().processes.end()) return std::nullopt;
  const auto& place = entry->second.by_torch ? entry->second.by_torch : entry->second.by_launcher;
  return place ? std::optional(place->rank) : std::nullopt;
}

ProcessStats ProcessStore::stats() const {
  ProcessStats stats = scanner_.stats();
  stats.process = process_;
  stats.ops = stored_ops_;
  stats.active_threads += replaced_threads_;
  if (!scans_ops_) stats.steps = {};
  if (!closed_ || !scans_ops_) {
    stats.unfinished_ops = 0;
    stats.gpu.unanswered.clear();
  }
  return stats;
}

}  // namespace optap::collector
