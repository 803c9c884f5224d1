#include "formats/capture/process_reader.hpp"

#include <fmt/format.h>

#include <utility>

#include "formats/capture/codec/dictionary.hpp"
#include "formats/capture/codec/segment_decoder.hpp"

namespace optap::capture {

ProcessReading read_process(const ProcessFiles& files, RecordSink& sink,
                            const ReadProgress& progress, bool with_addresses) {
  ProcessReading reading;
  SegmentMerger merger(sink);
  std::uint32_t next_number = 0;
  std::size_t breaks = 0;
  const StoredFile* seemed_whole = nullptr;
  bool was_beside_evicted = false;

  for (const auto& [number, file] : files) {
    const bool is_first = &file == &files.begin()->second;
    const bool is_next = number == std::exchange(next_number, number + 1);
    if (!is_next) seemed_whole = nullptr;
    const bool follows_hole = !is_next && (was_beside_evicted || file.is_beside_evicted);
    was_beside_evicted = file.is_beside_evicted;
    if (follows_hole && !is_first) merger.cut();
    std::optional<SegmentDecoder> decoder;
    const auto damage =
        read_frames(file, FileKind::segment, [&](auto frame, std::uint32_t version) {
          if (progress) progress(frame.size());
          if (decoder) return decoder->decode(frame);
          ByteReader in(frame);
          const SegmentHeader header = read_segment_header(in);
          if (!in.empty()) ++reading.skipped_records;
          const bool opens = follows_hole || header.predecessor == Predecessor::window_start ||
                             (header.predecessor == Predecessor::either && !is_next);
          // Between two windows nothing is missing, if the first has its end.
          const bool is_between = opens && (is_first || merger.is_whole());
          if (!is_next && !is_between) {
            reading.damage.push_back(
                fmt::format("a segment is missing before {}", file.path.filename().string()));
          }
          // Only its successor can show that a segment was cut exactly between two frames.
          if (seemed_whole != nullptr && seemed_whole->bytes < header.previous_bytes) {
            reading.damage.push_back(fmt::format("{} is truncated to {} of {} bytes",
                                                 seemed_whole->path.filename().string(),
                                                 seemed_whole->bytes, header.previous_bytes));
          }
          if (reading.damage.size() > std::exchange(breaks, reading.damage.size()))
            sink.on_record(Break{});
          reading.process = header.process;
          sink.on_record(header.origin);
          if (opens) merger.open_window(header.since);
          decoder.emplace(merger, version, with_addresses);
        });
    if (decoder) reading.skipped_records += decoder->skipped_records();
    if (damage) reading.damage.push_back(*damage);
    seemed_whole = damage ? nullptr : &file;
  }
  if (was_beside_evicted && merger.has_successor()) merger.cut();
  reading.is_whole = merger.is_whole();
  reading.straddling_ops = merger.straddling_ops();
  merger.finish();
  return reading;
}

}  // namespace optap::capture
