#include "collector/process_store.hpp"

#include <algorithm>
#include <utility>

#include "collector/host.hpp"
#include "formats/wire/rank_list.hpp"

namespace optap::collector {
namespace {

constexpr std::chrono::seconds kQuietSample{1};

// A chunk is stored whole or not at all, so under a small cap it is small too.
std::uint64_t chunk_bytes_for(const RunStore& run) {
  return std::min({run.max_bytes() / 8, std::uint64_t{256} << 10,
                   run.recent() ? run.recent()->segment_bytes() : UINT64_MAX});
}

}  // namespace

ProcessStore::ProcessStore(RunStore& run, std::uint32_t number, const capture::ProcessInfo& process,
                           const capture::RunStarted& start, const wire::Session& session)
    : run_(run),
      segment_{.process = number},
      process_(process),
      tick_source_(session.tick_source),
      chunk_bytes_(chunk_bytes_for(run)),
      writer_({process, start.origin}),
      surveyor_(start.step_marker, true),
      has_windows_(session.has_windows),
      is_in_window_(!has_windows_) {
  surveyor_.on_clock(start.origin);
  if (has_windows_) writer_.pause();
}

template <class Tell>
void ProcessStore::write(const Tell& tell) {
  tell(writer_);
  if (++records_ % 32 == 0 && writer_.pending_bytes() >= chunk_bytes_) flush();
}

void ProcessStore::on_thread(const capture::ThreadInfo& thread) {
  surveyor_.on_thread(thread);
  writer_.on_thread(thread);
}

void ProcessStore::on_begin(const capture::Begin& begin) {
  if (is_in_window_) ++seen_ops_;
  if (!has_windows_) surveyor_.on_begin(begin);
  write([&](auto& writer) { writer.on_begin(begin); });
}

void ProcessStore::on_end(const capture::End& end) {
  if (!has_windows_) surveyor_.on_end(end);
  writer_.on_end(end);
}

void ProcessStore::on_gap(const capture::Gap& gap) {
  if (is_in_window_) {
    surveyor_.on_gap(gap);
    unstored_drops_ += gap.dropped[wire::Dropped::op];
  }
  writer_.on_gap(gap);
}

void ProcessStore::note_birth(std::optional<std::uint32_t> ancestor,
                              std::optional<capture::RankPlace> place) {
  if ((!ancestor && !place) || run_.journal().stopped) return;
  run_.note(capture::ProcessBorn{number(), ancestor, std::move(place),
                                 wire::monotonic_now() + unix_offset()});
}

void ProcessStore::follow_rank(const wire::Note& note) {
  constexpr std::size_t kLongestPort = 16;
  if (std::holds_alternative<wire::RankLeft>(note)) is_in_world_ = false;
  const auto* const joined = std::get_if<wire::RankJoined>(&note);
  if (joined == nullptr || joined->rank >= joined->world_size ||
      joined->world_size > wire::kMostRanks || run_.journal().stopped)
    return;
  is_in_world_ = true;
  capture::RankPlace place{capture::RankSource::torch, static_cast<std::uint32_t>(joined->rank),
                           static_cast<std::uint32_t>(joined->world_size)};
  if (!joined->port.empty())
    place.launch.assign(capture::kPortLaunch).append(joined->port, 0, kLongestPort);
  run_.note(
      capture::ProcessRanked{number(), std::move(place), wire::monotonic_now() + unix_offset()});
}

void ProcessStore::on_note(capture::ThreadIndex thread, const wire::Note& note) {
  follow_rank(note);
  if (!has_windows_ || wire::is_lasting(note)) surveyor_.on_note(thread, note);
  write([&](auto& writer) { writer.on_note(thread, note); });
}

void ProcessStore::on_position(const capture::Position& position) {
  surveyor_.on_position(position);
  write([&](auto& writer) { writer.on_position(position); });
}

void ProcessStore::on_allocation(const capture::Allocation& allocation) {
  surveyor_.on_allocation(allocation);
  write([&](auto& writer) { writer.on_allocation(allocation); });
}

void ProcessStore::on_launch(const capture::Launch& launch) {
  has_launched_ |= is_in_window_;
  if (!has_windows_) surveyor_.on_launch(launch);
  write([&](auto& writer) { writer.on_launch(launch); });
}

void ProcessStore::on_gpu_activity(const capture::GpuActivity& activity) {
  surveyor_.on_gpu_activity(activity);
  write([&](auto& writer) { writer.on_gpu_activity(activity); });
}

void ProcessStore::on_thread_exit(capture::ThreadIndex thread) {
  surveyor_.on_thread_exit(thread);
  writer_.on_thread_exit(thread);
}

void ProcessStore::flush() {
  if (!has_windows_) surveyor_.on_clock(sample_clock(tick_source_));
  const std::chrono::nanoseconds now = wire::monotonic_now();
  const bool is_old = run_.recent() && segment_begun_ && writer_.is_recording() &&
                      now - *segment_begun_ > run_.recent()->segment_age();
  if (writer_.has_pending()) last_news_ = now;
  // A sample of the clock shows a reader how long a rank has been silent, as in a hang.
  const bool is_silent = is_in_world_ && writer_.is_recording() && now >= next_sample_;
  if (!writer_.has_pending() && !is_old && !is_silent) return;
  next_sample_ = now + std::max<std::chrono::nanoseconds>(kQuietSample, (now - last_news_) / 8);
  store_piece(is_old);
}

// Once storing has stopped, the writer still knows where each thread is.
void ProcessStore::store_piece(bool ends_segment, bool ends_process) {
  capture::ProcessWriter::Piece piece = writer_.flush(sample_clock(tick_source_), ends_segment);
  piece.is_last |= ends_process;
  segment_begun_ =
      piece.is_last ? std::nullopt : std::optional(segment_begun_.value_or(wire::monotonic_now()));
  if (run_.append(segment_, piece)) {
    stored_ops_ += piece.ops;
    unstored_drops_ = 0;
  } else {
    writer_.pause();
  }
}

void ProcessStore::close(wire::Ticks last_seen) {
  if (std::exchange(is_in_world_, false)) run_.note(capture::RankDied{number()});
  writer_.process_exit(last_seen);
  if (!has_windows_) surveyor_.on_clock(sample_clock(tick_source_));
  if (writer_.has_pending()) store_piece(false, true);
  closed_ = true;
}

void ProcessStore::open_window(std::uint32_t number, std::optional<wire::Ticks> ticks) {
  segment_.window = number;
  is_in_window_ = true;
  const auto& recent = run_.recent();
  const capture::Lead later = recent ? capture::Lead::either : capture::Lead::previous;
  const std::uint64_t bytes = recent ? std::min(recent->segment_bytes(), run_.max_bytes() / 16)
                                     : capture::ProcessWriter::kSegmentBytes;
  if (ticks) return writer_.open_window(*ticks, later, bytes);
  writer_.open_at_start(later, bytes);
}

void ProcessStore::close_window(wire::Ticks ticks) {
  is_in_window_ = false;
  if (writer_.is_recording()) writer_.close_window(ticks);
}

void ProcessStore::pause() {
  if (writer_.has_pending()) store_piece(false);
  writer_.pause();
  segment_.file.reset();
}

void ProcessStore::end_segment_for_copy() {
  if (!writer_.is_recording()) return;
  writer_.mark_window_end(wire::read_ticks(tick_source_));
  store_piece(true);
}

ProcessSurvey ProcessStore::survey() const {
  ProcessSurvey survey = surveyor_.survey();
  survey.process = process_;
  survey.ops = stored_ops_;
  if (!closed_) {
    survey.unfinished_ops = 0;
    survey.gpu.unanswered.clear();
  }
  return survey;
}

}  // namespace optap::collector
