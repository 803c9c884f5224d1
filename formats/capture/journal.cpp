#include "formats/capture/journal.hpp"

#include <stdexcept>
#include <tuple>
#include <type_traits>

#include "formats/base/secrets.hpp"
#include "formats/capture/codec/dictionary.hpp"
#include "formats/capture/codec/variant_codec.hpp"
#include "formats/wire/rank_list.hpp"

namespace optap::capture {
namespace {

using std::chrono::nanoseconds;

/// Lists the fields of each entry in their stored order, for both writing and reading.
constexpr trace::Overloaded kFieldsOf{
    [](RunStarted& e) {
      return std::tie(e.command, e.host, e.step_marker, e.sources, e.origin, e.unix_time);
    },
    [](UntracedEntry& e) { return std::tie(e.text); },
    [](StoringStopped& e) { return std::tie(e.reason); },
    [](RunEnded& e) { return std::tie(e.processes, e.unstored_ops, e.wait_status, e.length); },
    [](GpuUnavailable& e) { return std::tie(e.reason, e.is_expected); },
    [](Listening& e) { return std::tie(e.socket, e.has_windows); },
    [](WindowOpened& e) { return std::tie(e.number, e.sources, e.step_marker); },
    [](WindowClosed& e) { return std::tie(e.number); },
    [](CollectorPlaced& e) { return std::tie(e.place); },
    [](ProcessBorn& e) { return std::tie(e.process, e.ancestor, e.place, e.unix_time); },
    [](ProcessRanked& e) { return std::tie(e.process, e.place, e.unix_time); },
    [](RankDied& e) { return std::tie(e.process); },
    [](EvictionBegan& e) { return std::tie(e.window, e.reason); },
    [](RendezvousSeen& e) { return std::tie(e.process, e.origin, e.connections); },
    [](Watched& /*e*/) { return std::tie(); },
    [](HistoryLost& e) { return std::tie(e.steps); },
    [](XidSeen& e) { return std::tie(e.uuid, e.code, e.device, e.is_used); },
    [](CallsWithdrawn& e) { return std::tie(e.calls); },
    [](RankPlace& e) {
      return std::tie(e.source, e.rank, e.world_size, e.restarts, e.launch, e.local_rank);
    },
};

template <class Field>
void write_field(ByteWriter& out, Field& field) {
  if constexpr (std::is_invocable_v<decltype(kFieldsOf), Field&>) {
    std::apply([&](auto&... part) { (write_field(out, part), ...); }, kFieldsOf(field));
  } else if constexpr (std::is_same_v<Field, std::string>) {
    out.string(field);
  } else if constexpr (std::is_same_v<Field, wire::TraceConfig>) {
    out.string(wire::format_trace_config(field));
  } else if constexpr (std::is_same_v<Field, ClockSample>) {
    write_clock(field, out);
  } else if constexpr (std::is_same_v<Field, nanoseconds>) {
    out.varint(static_cast<std::uint64_t>(field.count()));
  } else if constexpr (std::is_same_v<Field, std::optional<std::uint32_t>>) {
    out.varint(field ? *field + 1 : 0);
  } else if constexpr (requires { field.has_value(); }) {
    out.byte(field ? 1 : 0);
    if (field) write_field(out, *field);
  } else if constexpr (requires { field.size(); }) {
    out.varint(field.size());
    for (auto& item : field) write_field(out, item);
  } else {
    out.varint(static_cast<std::uint64_t>(field));
  }
}

template <class Field>
void read_field(ByteReader& in, Field& field) {
  if constexpr (std::is_invocable_v<decltype(kFieldsOf), Field&>) {
    std::apply([&](auto&... part) { (read_field(in, part), ...); }, kFieldsOf(field));
  } else if constexpr (std::is_same_v<Field, std::string> || std::is_same_v<Field, std::uint64_t>) {
    read_member(in, field);
  } else if constexpr (std::is_same_v<Field, wire::TraceConfig>) {
    field = wire::parse_trace_config(in.string());
  } else if constexpr (std::is_same_v<Field, ClockSample>) {
    field = read_clock(in);
  } else if constexpr (std::is_same_v<Field, nanoseconds>) {
    if (!in.empty()) field = nanoseconds(in.below(1ULL << 62));  // Format 2 lacks a run's length.
  } else if constexpr (std::is_same_v<Field, std::optional<std::uint32_t>>) {
    if (const auto number = in.narrow<std::uint32_t>()) field = number - 1;
  } else if constexpr (requires { field.has_value(); }) {
    if (in.byte() != 0) read_field(in, field.emplace());
  } else if constexpr (requires { field.size(); }) {
    for (std::size_t left = in.count(); left > 0; --left) read_field(in, field.emplace_back());
  } else if constexpr (std::is_same_v<Field, RankSource>) {
    field = static_cast<RankSource>(in.below(static_cast<int>(RankSource::torch) + 1));
  } else {
    field = in.narrow<Field>();
  }
  if constexpr (std::is_same_v<Field, RankPlace>) {
    if (field.rank >= field.world_size || field.world_size > wire::kMostRanks)
      throw CorruptionError("a rank is outside its world");
  }
  // An earlier optap stored the command with its secrets.
  if constexpr (std::is_same_v<Field, RunStarted>)
    field.command = text::mask_secrets(field.command);
}

/// Returns nothing for a kind that this optap does not know.
std::optional<JournalEntry> read_entry(ByteReader& in) {
  std::optional<JournalEntry> entry = wire::blank<JournalEntry>(in.byte());
  if (entry) std::visit([&](auto& one) { read_field(in, one); }, *entry);
  return entry;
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
                   processes[born.process] = {born.ancestor, born.place, {}, born.unix_time};
                 },
                 [&](const ProcessRanked& ranked) {
                   processes[ranked.process].by_torch = ranked.place;
                   processes[ranked.process].unix_time = ranked.unix_time;
                 },
                 [&](const RankDied& rank) { processes[rank.process].died = true; },
                 [&](const EvictionBegan& began) { evictions[began.window] = began.reason; },
                 [&](const Watched& /*watched*/) { is_watched = true; },
                 [&](const HistoryLost& lost) { lost_history_steps = lost.steps; },
                 [&](const CallsWithdrawn& gone) { withdrawn_calls += gone.calls; },
                 [&](const XidSeen& xid) { xids.push_back(xid); },
                 [&](const RendezvousSeen& seen) {
                   processes[seen.process].origin = seen.origin;
                   processes[seen.process].connections = seen.connections;
                 },
             },
             entry);
}

// An ancestor's number is the lower, so each process is settled before its own.
void Journal::keep_only_workers(std::set<std::uint32_t>& numbers) const {
  for (auto entry = processes.rbegin(); entry != processes.rend(); ++entry) {
    const auto& [number, place] = *entry;
    if (!place.ancestor || place.by_torch) numbers.erase(number);
    if (!place.ancestor) continue;
    const auto ancestor = processes.find(*place.ancestor);
    if (place.by_launcher &&
        (ancestor == processes.end() || place.by_launcher != ancestor->second.by_launcher))
      numbers.erase(number);
    if (!numbers.contains(number)) numbers.erase(*place.ancestor);
  }
}

std::string journal_frame(JournalEntry entry) {
  ByteWriter out;
  out.byte(static_cast<std::uint8_t>(entry.index()));
  std::visit([&](auto& one) { write_field(out, one); }, entry);
  return framed(out.view());
}

std::string journal_without(const StoredFile& file, const std::set<std::uint32_t>& numbers) {
  std::string bytes = file_header(FileKind::journal);
  const auto damage = read_frames(file, FileKind::journal, [&](auto frame, auto /*version*/) {
    ByteReader in(frame);
    const std::optional<JournalEntry> entry = read_entry(in);
    const auto* const born = entry ? std::get_if<ProcessBorn>(&*entry) : nullptr;
    if (born == nullptr || !numbers.contains(born->process)) bytes += framed(frame);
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
