/// clone_ranks CAPTURE COUNT OUTPUT: makes a job of COUNT ranks, eight to a host, whose ranks
/// repeat those of a real one in turn. Each of its groups must have had every rank in it.
#include <fmt/format.h>

#include <exception>
#include <iostream>

#include "formats/base/file.hpp"
#include "formats/capture/directory_layout.hpp"
#include "formats/capture/journal.hpp"
#include "formats/capture/process_writer.hpp"

namespace optap::capture {
namespace {

namespace fs = std::filesystem;

constexpr std::uint32_t kRanksOfHost = 8;

class Clone final : public RecordSink {
 public:
  Clone(const SegmentHeader& header, const RankPlace& place, fs::path folder)
      : writer_(header), place_(place), folder_(std::move(folder)) {}

  void on_begin(const Begin& begin) override { writer_.on_begin(begin); }
  void on_end(const End& end) override { writer_.on_end(end); }

  void on_record(const Record& record) override {
    if (const auto* const sample = std::get_if<ClockSample>(&record)) {
      now_ = *sample;
      if (!writer_.threads().empty()) store();
    }
    const auto* const original = std::get_if<Metadata>(&record);
    if (original == nullptr) return writer_.on_record(record);
    wire::MetadataRecord content = original->record;
    if (auto* const rank = std::get_if<wire::RankJoined>(&content)) {
      rank->rank = place_.rank;
      rank->world_size = place_.world_size;
    } else if (auto* const group = std::get_if<wire::GroupJoined>(&content)) {
      group->ranks = fmt::format("0-{}", place_.world_size - 1);
    } else if (auto* const call = std::get_if<wire::GroupCall>(&content)) {
      call->size = place_.world_size;
    }
    writer_.on_record(Metadata{original->thread, content});
  }

  void finish() {
    writer_.process_exit(now_.ticks);
    store();
    for (const auto& [number, bytes] : segments_)
      io::File::create(folder_ / segment_name(place_.rank % kRanksOfHost, number)).write(bytes);
  }

 private:
  void store() {
    const ProcessWriter::Piece piece = writer_.flush(now_);
    segments_[piece.segment] += piece.bytes;
  }

  ProcessWriter writer_;
  RankPlace place_;
  fs::path folder_;
  ClockSample now_;
  std::map<std::uint32_t, std::string> segments_;
};

void clone_ranks(const fs::path& capture, std::uint32_t count, const fs::path& output) {
  const RunFiles files = open_run(capture);
  Journal journal;
  if (files.journal) read_journal(*files.journal, journal);
  std::vector<std::uint32_t> originals;
  for (const auto& [number, process] : journal.processes) {
    if (process.by_torch) originals.push_back(number);
  }
  if (!journal.started || originals.empty()) throw std::runtime_error("the capture has no ranks");

  RunStarted start = *journal.started;
  for (std::uint32_t first = 0; first < count; first += kRanksOfHost) {
    start.host = fmt::format("node-{}", first / kRanksOfHost);
    const fs::path folder = output / run_folder_name(files.id, start.host);
    io::make_folders(folder);
    std::string entries = file_header(FileKind::journal) + journal_frame(start);
    const std::uint32_t here = std::min(kRanksOfHost, count - first);
    for (std::uint32_t local = 0; local < here; ++local) {
      const RankPlace place{RankSource::torch, first + local, count};
      entries += journal_frame(ProcessRanked{local, place, start.unix_time});
      const ProcessInfo process{static_cast<std::int32_t>(100 + local), 1, "python",
                                start.origin.ticks};
      Clone clone({process, start.origin}, place, folder);
      read_process(files.processes.at(originals[place.rank % originals.size()]), clone);
      clone.finish();
    }
    io::File::create(folder / kJournalName).write(entries + journal_frame(RunEnded{here, 0, 0}));
  }
}

}  // namespace
}  // namespace optap::capture

int main(int count, char** words) {
  try {
    if (count != 4) throw std::runtime_error("usage: clone_ranks CAPTURE COUNT OUTPUT");
    optap::capture::clone_ranks(words[1], std::stoul(words[2]), words[3]);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
