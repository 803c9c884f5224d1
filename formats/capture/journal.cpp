#include "formats/capture/journal.hpp"

#include "formats/capture/definitions.hpp"

namespace optap::capture {
namespace {

RunStarted read_started(ByteReader& in) {
  std::vector<std::string> command;
  for (std::size_t left = in.count(); left > 0; --left) command.push_back(in.string());
  return {std::move(command), in.string(),
          in.string(),        wire::parse_sources(in.string()),
          read_clock(in),     std::chrono::nanoseconds(in.below(1ULL << 62))};
}

RunEnded read_ended(ByteReader& in) {
  RunEnded ended{in.varint(), in.varint()};
  if (in.byte() != 0) ended.wait_status = in.narrow<int>();
  return ended;
}

JournalEntry read_entry(ByteReader in) {
  switch (in.byte()) {
    case 0:
      return read_started(in);
    case 1:
      return Mishap{in.string()};
    case 2:
      return StoringStopped{in.string()};
    case 3:
      return read_ended(in);
    case 4:
      return GpuUnavailable{in.string(), in.byte() != 0};
    case 5:
      return Listening{in.string(), in.byte() != 0};
    case 6:
      return WindowOpened{in.narrow<std::uint32_t>(), wire::parse_sources(in.string()),
                          in.string()};
    case 7:
      return WindowClosed{in.narrow<std::uint32_t>()};
    default:
      throw Damage("an entry is of no known kind");
  }
}

}  // namespace

void Journal::add(const JournalEntry& entry) {
  std::visit(trace::Overloaded{
                 [&](const RunStarted& start) { started = start; },
                 [&](const Mishap& mishap) { mishaps.push_back(mishap.text); },
                 [&](const StoringStopped& stop) { stopped = stop.reason; },
                 [&](const RunEnded& end) { ended = end; },
                 [&](const GpuUnavailable& gpu) { no_gpu = gpu; },
                 [&](const Listening& socket) { listening = socket; },
                 [&](const WindowOpened& window) { windows[window.number] = window; },
                 [&](const WindowClosed& window) { last_closed_window = window.number; },
             },
             entry);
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
                   out.string(wire::format_sources(start.sources));
                   write_clock(start.origin, out);
                   out.varint(static_cast<std::uint64_t>(start.unix_time.count()));
                 },
                 [&](const Mishap& mishap) { out.string(mishap.text); },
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
                   out.string(wire::format_sources(window.sources));
                   out.string(window.step_marker);
                 },
                 [&](const WindowClosed& window) { out.varint(window.number); },
                 [&](const RunEnded& end) {
                   out.varint(end.processes);
                   out.varint(end.unstored_ops);
                   out.byte(end.wait_status ? 1 : 0);
                   if (end.wait_status) out.varint(static_cast<unsigned>(*end.wait_status));
                 },
             },
             entry);
  return framed(out.view());
}

std::optional<std::string> read_journal(const StoredFile& file, Journal& journal) {
  return read_frames(file, FileKind::journal,
                     [&](std::string_view frame) { journal.add(read_entry(ByteReader(frame))); });
}

}  // namespace optap::capture
