#include "formats/capture/journal.hpp"

#include <stdexcept>

#include "formats/base/secrets.hpp"
#include "formats/capture/codec/dictionary.hpp"
#include "formats/wire/rank_list.hpp"

namespace optap::capture {
namespace {

std::chrono::nanoseconds read_unix_time(ByteReader& in) {
  return std::chrono::nanoseconds(in.below(1ULL << 62));
}

RunStarted read_started(ByteReader& in) {
  std::vector<std::string> command;
  for (std::size_t left = in.count(); left > 0; --left) command.push_back(in.string());
  // An earlier optap stored the command as it was.
  return {text::mask_secrets(command),           in.string(),    in.string(),
          wire::parse_trace_config(in.string()), read_clock(in), read_unix_time(in)};
}

RunEnded read_ended(ByteReader& in) {
  RunEnded ended{in.varint(), in.varint()};
  if (in.byte() != 0) ended.wait_status = in.narrow<int>();
  if (!in.empty()) ended.length = read_unix_time(in);
  return ended;
}

RankPlace read_place(ByteReader& in) {
  RankPlace place{static_cast<RankSource>(in.below(static_cast<int>(RankSource::torch) + 1)),
                  in.narrow<std::uint32_t>(),
                  in.narrow<std::uint32_t>(),
                  in.narrow<std::uint32_t>(),
                  in.string(),
                  in.narrow<std::uint32_t>()};
  if (place.rank >= place.world_size || place.world_size > wire::kMostRanks)
    throw CorruptionError("a rank is outside its world");
  return place;
}

void write_place(const RankPlace& place, ByteWriter& out) {
  out.varint(static_cast<std::uint64_t>(place.source));
  out.varint(place.rank);
  out.varint(place.world_size);
  out.varint(place.restarts);
  out.string(place.launch);
  out.varint(place.local_rank);
}

ProcessBorn read_born(ByteReader& in) {
  ProcessBorn born{in.narrow<std::uint32_t>()};
  if (const auto ancestor = in.narrow<std::uint32_t>()) born.ancestor = ancestor - 1;
  if (in.byte() != 0) born.place = read_place(in);
  born.unix_time = read_unix_time(in);
  return born;
}

void write_born(const ProcessBorn& born, ByteWriter& out) {
  out.varint(born.process);
  out.varint(born.ancestor ? *born.ancestor + 1 : 0);
  out.byte(born.place ? 1 : 0);
  if (born.place) write_place(*born.place, out);
  out.varint(static_cast<std::uint64_t>(born.unix_time.count()));
}

RendezvousSeen read_rendezvous(ByteReader& in) {
  RendezvousSeen seen{in.narrow<std::uint32_t>(), in.string()};
  for (std::size_t left = in.count(); left > 0; --left) seen.connections.push_back(in.varint());
  return seen;
}

void write_rendezvous(const RendezvousSeen& seen, ByteWriter& out) {
  out.varint(seen.process);
  out.string(seen.origin);
  out.varint(seen.connections.size());
  for (const std::uint64_t connection : seen.connections) out.varint(connection);
}

/// Returns nothing for a kind that this optap does not know.
std::optional<JournalEntry> read_entry(ByteReader& in) {
  switch (in.byte()) {
    case 0:
      return read_started(in);
    case 1:
      return UntracedEntry{in.string()};
    case 2:
      return StoringStopped{in.string()};
    case 3:
      return read_ended(in);
    case 4:
      return GpuUnavailable{in.string(), in.byte() != 0};
    case 5:
      return Listening{in.string(), in.byte() != 0};
    case 6:
      return WindowOpened{in.narrow<std::uint32_t>(), wire::parse_trace_config(in.string()),
                          in.string()};
    case 7:
      return WindowClosed{in.narrow<std::uint32_t>()};
    case 8:
      return CollectorPlaced{read_place(in)};
    case 9:
      return read_born(in);
    case 10:
      return ProcessRanked{in.narrow<std::uint32_t>(), read_place(in), read_unix_time(in)};
    case 11:
      return RankDied{in.narrow<std::uint32_t>()};
    case 12:
      return EvictionBegan{in.narrow<std::uint32_t>(), in.string()};
    case 13:
      return read_rendezvous(in);
    default:
      return std::nullopt;
  }
}

}  // namespace

void Journal::add(const JournalEntry& entry) {
  std::visit(trace::Overloaded{
                 [&](const RunStarted& start) { started = start; },
                 [&](const UntracedEntry& untraced) { untraced_entries.push_back(untraced.text); },
                 [&](const StoringStopped& stop) { stopped = stop.reason; },
                 [&](const RunEnded& end) { ended = end; },
                 [&](const GpuUnavailable& gpu) { no_gpu = gpu; },
                 [&](const Listening& socket) { listening = socket; },
                 [&](const WindowOpened& window) { windows[window.number] = window; },
                 [&](const WindowClosed& window) { last_closed_window = window.number; },
                 [&](const CollectorPlaced& collector) { task = collector.place; },
                 [&](const ProcessBorn& born) {
                   places[born.process] = {born.ancestor, born.place, {}, born.unix_time};
                 },
                 [&](const ProcessRanked& ranked) {
                   places[ranked.process].by_torch = ranked.place;
                   places[ranked.process].unix_time = ranked.unix_time;
                 },
                 [&](const RankDied& rank) { places[rank.process].died = true; },
                 [&](const EvictionBegan& began) { evictions[began.window] = began.reason; },
                 [&](const RendezvousSeen& seen) {
                   places[seen.process].origin = seen.origin;
                   places[seen.process].connections = seen.connections;
                 },
             },
             entry);
}

// An ancestor's number is the lower, so each process is settled before its own.
void Journal::keep_only_workers(std::set<std::uint32_t>& processes) const {
  for (auto entry = places.rbegin(); entry != places.rend(); ++entry) {
    const auto& [number, place] = *entry;
    if (!place.ancestor || place.by_torch) processes.erase(number);
    if (!place.ancestor) continue;
    const auto ancestor = places.find(*place.ancestor);
    if (place.by_launcher &&
        (ancestor == places.end() || place.by_launcher != ancestor->second.by_launcher))
      processes.erase(number);
    if (!processes.contains(number)) processes.erase(*place.ancestor);
  }
}

std::string journal_frame(const JournalEntry& entry) {
  ByteWriter out;
  out.byte(static_cast<std::uint8_t>(entry.index()));
  std::visit(trace::Overloaded{
                 [&](const RunStarted& start) {
                   out.varint(start.command.size());
                   for (const std::string& word : start.command) out.string(word);
                   out.string(start.host);
                   out.string(start.step_marker);
                   out.string(wire::format_trace_config(start.sources));
                   write_clock(start.origin, out);
                   out.varint(static_cast<std::uint64_t>(start.unix_time.count()));
                 },
                 [&](const UntracedEntry& untraced) { out.string(untraced.text); },
                 [&](const StoringStopped& stop) { out.string(stop.reason); },
                 [&](const GpuUnavailable& gpu) {
                   out.string(gpu.reason);
                   out.byte(gpu.is_expected ? 1 : 0);
                 },
                 [&](const Listening& listening) {
                   out.string(listening.socket);
                   out.byte(listening.has_windows ? 1 : 0);
                 },
                 [&](const WindowOpened& window) {
                   out.varint(window.number);
                   out.string(wire::format_trace_config(window.sources));
                   out.string(window.step_marker);
                 },
                 [&](const WindowClosed& window) { out.varint(window.number); },
                 [&](const CollectorPlaced& collector) { write_place(collector.place, out); },
                 [&](const ProcessBorn& born) { write_born(born, out); },
                 [&](const ProcessRanked& ranked) {
                   out.varint(ranked.process);
                   write_place(ranked.place, out);
                   out.varint(static_cast<std::uint64_t>(ranked.unix_time.count()));
                 },
                 [&](const RankDied& rank) { out.varint(rank.process); },
                 [&](const EvictionBegan& began) {
                   out.varint(began.window);
                   out.string(began.reason);
                 },
                 [&](const RendezvousSeen& seen) { write_rendezvous(seen, out); },
                 [&](const RunEnded& end) {
                   out.varint(end.processes);
                   out.varint(end.unstored_ops);
                   out.byte(end.wait_status ? 1 : 0);
                   if (end.wait_status) out.varint(static_cast<unsigned>(*end.wait_status));
                   out.varint(static_cast<std::uint64_t>(end.length.count()));
                 },
             },
             entry);
  return framed(out.view());
}

std::string journal_without(const StoredFile& file, const std::set<std::uint32_t>& processes) {
  std::string bytes = file_header(FileKind::journal);
  const auto damage = read_frames(file, FileKind::journal, [&](auto frame, auto /*version*/) {
    ByteReader in(frame);
    const std::optional<JournalEntry> entry = read_entry(in);
    const auto* const born = entry ? std::get_if<ProcessBorn>(&*entry) : nullptr;
    if (born == nullptr || !processes.contains(born->process)) bytes += framed(frame);
  });
  if (damage) throw std::runtime_error(*damage);
  return bytes;
}

std::optional<std::string> read_journal(const StoredFile& file, Journal& journal) {
  return read_frames(file, FileKind::journal, [&](auto frame, auto /*version*/) {
    ByteReader in(frame);
    const std::optional<JournalEntry> entry = read_entry(in);
    if (entry) journal.add(*entry);
    if (!entry || !in.empty()) ++journal.skipped_entries;
  });
}

}  // namespace optap::capture
