#include "preload/transport/track_events.hpp"

#include "preload/transport/thread_ring.hpp"

namespace optap::preload {
namespace {

using wire::TrackEventKind;

void emit_track_event(TrackEventKind kind, std::uint64_t value, std::string_view name,
                      std::string_view track, TrackArguments arguments) {
  if (const std::shared_ptr<ThreadRing> ring = this_threads_ring())
    write_track_event(ring->writer, {.kind = kind, .value = value}, name, track, arguments);
}

}  // namespace

void emit_counter(std::string_view name, double value) {
  emit_track_event(TrackEventKind::counter, std::bit_cast<std::uint64_t>(value), name, {}, {});
}

void emit_instant(std::string_view name, TrackArguments arguments, std::string_view track) {
  emit_track_event(TrackEventKind::instant, 0, name, track, arguments);
}

void emit_slice(std::string_view track, std::string_view name, wire::Ticks begin,
                TrackArguments arguments) {
  emit_track_event(TrackEventKind::slice, begin.count, name, track, arguments);
}

wire::Ticks ticks_now() {
  const wire::Session* const session = find_session();
  return session != nullptr ? wire::read_ticks(session->tick_source) : wire::Ticks{};
}

// It uses an op's own begin and end, so that windows and segments keep it open as they do an op.
wire::OpKey begin_slice(std::string_view name, TrackArguments arguments, SliceOptions options) {
  const std::shared_ptr<ThreadRing> ring = this_threads_ring();
  if (!ring) return kNoSlice;
  const wire::BeginRecord begin{.header = {.scope = wire::kUserScope, .async = options.async},
                                .stack = options.stack};
  if (!ring->writer.put(wire::RecordKind::begin, begin, name)) {
    ring->writer.drop(wire::Dropped::op);
    return kNoSlice;
  }
  if (!arguments.empty())
    write_track_event(ring->writer, {.kind = TrackEventKind::arguments}, {}, {}, arguments);
  return ring->count_begin();
}

void end_slice(wire::OpKey slice) {
  const std::shared_ptr<ThreadRing> ring = slice.ring != 0 ? this_threads_ring() : nullptr;
  if (ring && !ring->writer.put(wire::RecordKind::end, wire::EndRecord{.op = slice}))
    ring->writer.write_bare_end(ring->writer.now(), slice, wire::Coverage::complete);
}

}  // namespace optap::preload
