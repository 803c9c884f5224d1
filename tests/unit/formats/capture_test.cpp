#include <doctest/doctest.h>

#include <algorithm>
#include <map>

#include "formats/capture/directory_layout.hpp"
#include "formats/capture/journal.hpp"
#include "formats/capture/process_reader.hpp"
#include "formats/capture/process_writer.hpp"
#include "tests/unit/support.hpp"

namespace optap::test {
namespace {

using capture::ThreadIndex;
using Segments = std::map<std::uint32_t, std::string>;

std::vector<trace::Value> random_values(Random& random, int depth);

trace::Value random_value(Random& random, int depth) {
  const auto extents = [&]() -> std::optional<trace::Extents> {
    if (random.one_in(5)) return std::nullopt;
    trace::Extents list(random.below(8));
    for (std::int64_t& extent : list) extent = static_cast<std::int64_t>(random.any_width());
    return list;
  };
  switch (random.below(depth < 3 ? 10 : 9)) {
    case 0:
      return {};
    case 1:
      return {trace::Boolean{random.one_in(2)}};
    case 2:
      return {trace::Number{static_cast<trace::Number::Kind>(random.below(4))}};
    case 3:
      return {trace::Text{random.bytes(20), random.below(3)}};
    case 4:
      return {trace::Device{random.bytes(6)}};
    case 5:
      return {trace::Opaque{random.bytes(6)}};
    case 6:
      return {trace::UndefinedTensor{}};
    case 9:
      return {trace::Sequence{random.one_in(2), random_values(random, depth + 1), random.below(3)}};
    default:
      return {trace::Tensor{
          random.bytes(8), static_cast<std::uint8_t>(random.bits()), random.one_in(2),
          random.one_in(4) ? std::nullopt : std::optional(random.bytes(6)), extents(), extents()}};
  }
}

std::vector<trace::Value> random_values(Random& random, int depth) {
  std::vector<trace::Value> values(random.below(5));
  for (trace::Value& value : values) value = random_value(random, depth);
  return values;
}

/// A random process, both as its records and as its segments.
class Sample {
 public:
  Sample(std::uint64_t seed, int records, std::uint64_t segment_bytes)
      : random_(seed), writer_({process, {}}, segment_bytes) {
    for (int count = 0; count < 30; ++count) {
      const auto signature = [&] {
        return trace::Signature(random_values(random_, 0),
                                static_cast<trace::Coverage>(random_.below(4)));
      };
      calls_.push_back(std::make_shared<trace::Call>(
          trace::Call{std::make_shared<trace::Operator>(random_.bytes(30), random_.bytes(60)),
                      static_cast<trace::Scope>(random_.bits()), random_.one_in(9),
                      static_cast<std::uint32_t>(random_.any_width()), signature()}));
      results_.push_back(std::make_shared<trace::Signature>(signature()));
    }
    for (int count = 0; count < records; ++count) add_record();
    for (ThreadIndex thread = 0; thread < open_.size(); ++thread) {
      while (open_[thread] > 0) end(thread, thread);
    }
    writer_.process_exit(tick());
    flush();
  }

  capture::ProcessInfo process{12, 11, "python", {5}};
  Recorder written;
  Segments segments;

 private:
  capture::Ticks tick() { return {now_ += 1 + (random_.any_width() >> 24)}; }

  void emit(const capture::Record& record) {
    written.on_record(record);
    writer_.on_record(record);
  }

  template <class Record>
  void emit(void (capture::RecordSink::*method)(const Record&), const Record& record) {
    (written.*method)(record);
    (writer_.*method)(record);
  }

  capture::RawOperands operands(const trace::Signature& signature) {
    numbers_.resize(signature.number_count());
    const bool zeros = random_.one_in(2);
    for (std::uint64_t& number : numbers_) number = zeros ? 0 : random_.any_width();
    tensors_.resize(signature.tensors().size());
    const auto address = [&] {
      return random_.one_in(8) ? random_.any_width() : random_.below(6) * 64;
    };
    for (capture::TensorAddress& tensor : tensors_) tensor = {address(), address(), address()};
    return {numbers_, tensors_};
  }

  void end(ThreadIndex thread, ThreadIndex ended_by) {
    const auto above =
        static_cast<std::uint32_t>(random_.one_in(6) ? random_.below(open_[thread]) : 0);
    const trace::SignaturePtr& result = results_[random_.below(results_.size())];
    emit(&capture::RecordSink::on_end,
         {thread, above, ended_by, tick(), result, operands(*result), hint()});
    --open_[thread];
  }

  /// A hint may be anything, and wrong.
  std::uint32_t hint() { return static_cast<std::uint32_t>(random_.below(20)); }

  void add_record() {
    if (open_.empty() || random_.one_in(300)) {
      emit(capture::ThreadStart{
          {static_cast<std::int32_t>(open_.size()), random_.any_width(), random_.bytes(15)}});
      open_.push_back(0);
    }
    const auto thread = static_cast<ThreadIndex>(random_.below(open_.size()));
    if (random_.one_in(200)) {
      emit(capture::Gap{thread,
                        tick(),
                        tick(),
                        std::chrono::nanoseconds(random_.below(999)),
                        {{random_.any_width(), random_.below(3), random_.below(3), random_.below(3),
                          1, random_.below(3)}},
                        random_.below(9)});
    } else if (random_.one_in(10)) {
      add_gpu_record(thread);
    } else if (random_.one_in(10)) {
      add_moment(thread);
    } else if (random_.one_in(10)) {
      add_track_event(thread);
    } else if (open_[thread] > random_.below(6)) {
      end(thread,
          random_.one_in(9) ? static_cast<ThreadIndex>(random_.below(open_.size())) : thread);
    } else {
      const trace::CallPtr& call = calls_[random_.below(calls_.size())];
      const std::int64_t sequence =
          random_.one_in(2) ? -1 : static_cast<std::int64_t>(random_.any_width());
      emit(&capture::RecordSink::on_begin,
           {thread, tick(), sequence, call, operands(call->inputs), hint(), stack()});
      ++open_[thread];
    }
    if (random_.one_in(40)) flush();
  }

  /// An earlier stack, often with new frames inside it.
  trace::Stack stack() {
    const auto narrow = [&] { return static_cast<std::uint32_t>(random_.any_width()); };
    trace::Stack chosen = stacks_[random_.below(stacks_.size())];
    while (random_.one_in(8)) {
      chosen = stacks_.emplace_back(std::make_shared<trace::Frame>(
          chosen,
          trace::FrameContent{
              {random_.any_width(), static_cast<wire::FrameKind>(random_.below(wire::kFrameKinds)),
               narrow(), narrow(), narrow()},
              random_.bytes(9),
              random_.bytes(1),
              random_.bytes(1),
              random_.bytes(1)}));
    }
    return chosen;
  }

  void add_moment(ThreadIndex thread) {
    if (random_.one_in(2))
      return emit(capture::Position{thread, tick(), stack(), random_.one_in(2)});
    emit(capture::Allocation{
        thread,
        tick(),
        stack(),
        {random_.any_width(), static_cast<std::int64_t>(random_.bits()), random_.any_width(),
         random_.any_width(), static_cast<std::int8_t>(random_.bits()),
         static_cast<std::int8_t>(random_.bits())}});
  }

  void add_track_event(ThreadIndex thread) {
    if (fields_.empty() || random_.one_in(10)) {
      std::vector<trace::Value> values{{trace::Text{random_.bytes(9)}},
                                       {trace::Text{random_.bytes(3)}}};
      for (const trace::Value& value : random_values(random_, 0))
        values.insert(values.end(), {{trace::Text{random_.bytes(5)}}, value});
      fields_.push_back(std::make_shared<trace::Signature>(values, trace::Coverage::complete));
    }
    const trace::SignaturePtr& fields = fields_[random_.below(fields_.size())];
    emit(capture::TrackEvent{thread, tick(), static_cast<wire::TrackEventKind>(random_.below(4)),
                             random_.any_width(), fields, operands(*fields), hint()});
  }

  void add_gpu_record(ThreadIndex thread) {
    const auto narrow = [&] { return static_cast<std::uint32_t>(random_.any_width()); };
    if (random_.one_in(3)) return emit(capture::Launch{thread, narrow()});
    if (gpu_shapes_.empty() || random_.one_in(20)) {
      std::array<std::uint32_t, sizeof(wire::GpuShape) / 4> fields{};
      std::ranges::generate(fields, narrow);
      fields[0] %= wire::kGpuKinds;
      gpu_shapes_.push_back(std::make_shared<trace::GpuShape>(
          trace::GpuShape{std::bit_cast<wire::GpuShape>(fields), random_.bytes(40)}));
    }
    emit(capture::GpuActivity{gpu_shapes_[random_.below(gpu_shapes_.size())],
                              {random_.any_width(), random_.any_width(), random_.any_width(),
                               random_.any_width(), narrow()}});
  }

  void flush() {
    const capture::ProcessWriter::Piece piece = writer_.flush({tick(), {}});
    segments[piece.segment] += piece.bytes;
  }

  Random random_;
  capture::ProcessWriter writer_;
  std::vector<trace::CallPtr> calls_;
  std::vector<trace::SignaturePtr> results_;
  std::vector<trace::SignaturePtr> fields_;
  std::vector<trace::Stack> stacks_{nullptr};
  std::vector<trace::GpuShapePtr> gpu_shapes_;
  std::vector<std::uint64_t> open_;
  std::vector<std::uint64_t> numbers_;
  std::vector<capture::TensorAddress> tensors_;
  std::uint64_t now_ = 10;
};

struct Reading {
  explicit Reading(const Segments& segments) {
    const io::TemporaryFolder folder;
    capture::ProcessFiles files;
    for (const auto& [number, bytes] : segments) {
      files[number] = {put(folder, capture::segment_name(0, number), bytes), bytes.size()};
    }
    outcome = capture::read_process(files, seen);
  }

  /// Whether, but for the ends that the reader made up, these are the first of `all`.
  [[nodiscard]] bool is_prefix_of(const std::vector<Kept>& all) const {
    const auto real_end = std::ranges::find_if(seen.records, &Kept::unfinished);
    return std::mismatch(seen.records.begin(), real_end, all.begin(), all.end()).first ==
               real_end &&
           std::all_of(real_end, seen.records.end(),
                       [](const Kept& kept) { return kept.unfinished; });
  }

  Recorder seen;
  capture::ProcessReading outcome;
};

constexpr std::uint64_t kOneSegment = UINT64_MAX;

/// A segment whose columns the test fills, after one thread and no resumed op.
struct RawSegment {
  RawSegment() {
    add(capture::Rare::new_thread, std::string(4, '\0'));
    add(capture::Rare::resumed, "");
  }

  void add(capture::Rare kind, std::string_view fields) {
    columns.codes.varint((static_cast<unsigned>(kind) << capture::kCodeShift) +
                         static_cast<unsigned>(capture::Code::rare));
    columns.details.string(fields);
  }

  Reading read() {
    capture::ByteWriter header;
    capture::write_segment_header({}, header);
    return Reading(
        {{0, capture::file_header(capture::FileKind::segment) + capture::framed(header.view()) +
                 capture::framed(capture::ChunkCompressor().compress(columns))}});
  }

  capture::Columns<capture::ByteWriter> columns;
};

}  // namespace

TEST_CASE("random records come back as they were written, across chunks and segments") {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    CAPTURE(seed);
    const Sample sample(seed, 3000, seed % 2 == 0 ? 8000 : kOneSegment);
    const Reading reading(sample.segments);
    CHECK((sample.segments.size() > 3) == (seed % 2 == 0));
    CHECK(reading.outcome.damage.empty());
    CHECK(reading.outcome.is_whole);
    CHECK(reading.outcome.process == sample.process);
    CHECK(reading.seen.records == sample.written.records);
    CHECK(reading.seen.gaps == sample.written.gaps);
    CHECK(reading.seen.launches == sample.written.launches);
    CHECK(reading.seen.moments == sample.written.moments);
    CHECK(reading.seen.gpu == sample.written.gpu);
    CHECK(reading.seen.track_events == sample.written.track_events);
    CHECK(reading.outcome.skipped_records == 0);
  }
}

TEST_CASE("addresses come back from the edge of the writer's reach and from beyond it") {
  for (const std::uint64_t period :
       {capture::kAddressReach - 1, capture::kAddressReach, capture::kAddressReach + 1}) {
    CAPTURE(period);
    const auto address = [&](std::uint64_t index) {
      return index % period == 0 ? capture::TensorAddress{1, 2, 3}
                                 : capture::TensorAddress{4, 5, 6};
    };
    capture::Columns<capture::ByteWriter> out;
    capture::AddressWriter writer;
    for (std::uint64_t index = 0; index <= 2 * period; ++index) writer.write(address(index), out);
    capture::Columns<capture::ByteReader> in{
        .reuses = capture::ByteReader(out.reuses.view()),
        .addresses = capture::ByteReader(out.addresses.view())};
    capture::AddressReader reader;
    std::uint64_t same = 0;
    while (same <= 2 * period && reader.read(1, in)[0] == address(same)) ++same;
    CHECK(same == (2 * period) + 1);
  }
}

TEST_CASE("a segment cut anywhere gives the records before the cut, and ends those left open") {
  const Sample sample(1, 400, kOneSegment);
  const std::string& whole = sample.segments.at(0);
  std::uint64_t begins = 0;
  for (std::size_t length = 0; length < whole.size(); length += length < 100 ? 1 : 37) {
    CAPTURE(length);
    const Reading reading({{0, whole.substr(0, length)}});
    CHECK(reading.is_prefix_of(sample.written.records));
    CHECK(reading.seen.still_open() == 0);
    CHECK_FALSE(reading.outcome.is_whole);
    CHECK(reading.seen.begins() >= std::exchange(begins, reading.seen.begins()));
  }
  CHECK(begins > sample.written.begins() / 2);
}

TEST_CASE("a flipped bit is reported, and never read as a record") {
  const Sample sample(2, 400, kOneSegment);
  Random random(2);
  for (std::size_t trial = 0; trial < 300; ++trial) {
    Segments damaged = sample.segments;
    char& byte = damaged[0][trial < 40 ? trial : random.below(damaged[0].size())];
    byte = static_cast<char>(byte ^ 1 << random.below(8));
    const Reading reading(damaged);
    CHECK(reading.outcome.damage.size() == 1);
    CHECK(reading.is_prefix_of(sample.written.records));
  }
}

TEST_CASE("the segments after a lost one are read, and no op comes twice") {
  const Sample sample(3, 3000, 8000);
  const auto begin_ticks = [](const Recorder& recorder) {
    std::vector<std::uint64_t> ticks;
    for (const Kept& kept : recorder.records) {
      if (kept.is_begin) ticks.push_back(kept.ticks);
    }
    std::ranges::sort(ticks);
    return ticks;
  };
  for (const std::uint32_t lost : {0, 1, 2}) {
    for (const bool header_stays : {false, true}) {
      Segments rest = sample.segments;
      rest[lost].resize(capture::file_header(capture::FileKind::segment).size());
      if (!header_stays) rest.erase(lost);
      const Reading reading(rest);
      CHECK(reading.outcome.damage.size() == 1);
      CHECK(reading.outcome.is_whole);
      CHECK(reading.seen.still_open() == 0);
      CHECK(reading.seen.records.back() == sample.written.records.back());
      CHECK(reading.seen.begins() < sample.written.begins());
      CHECK(std::ranges::includes(begin_ticks(sample.written), begin_ticks(reading.seen)));
    }
  }
}

TEST_CASE("a segment read alone holds the lasting metadata from before it, and no others") {
  capture::ProcessWriter writer({}, 1);
  writer.on_record(capture::ThreadStart{{.tid = 7}});
  writer.on_record(
      capture::Metadata{0, wire::GpuDevice{.id = 3, .name = "card", .multiprocessor_shared = 9}});
  writer.on_record(capture::Metadata{0, wire::GpuLoss{.dropped = 1}});
  writer.flush({});
  const capture::ProcessWriter::Piece second = writer.flush({});
  const Reading reading({{second.segment, second.bytes}});
  REQUIRE(reading.seen.metadata.size() == 1);
  const auto& device = std::get<wire::GpuDevice>(reading.seen.metadata[0]);
  CHECK(std::tie(device.id, device.name, device.multiprocessor_shared) ==
        std::tuple(3U, "card", 9U));
}

TEST_CASE("nonsense with a valid checksum is damage, not a crash") {
  Random random(4);
  for (int trial = 0; trial < 500; ++trial) {
    RawSegment segment;
    for (capture::ByteWriter* column : segment.columns.all()) {
      for (int count = 0; count < 200; ++count)
        column->varint(random.one_in(30) ? random.any_width() : random.below(9));
    }
    const Reading reading = segment.read();
    CHECK(reading.outcome.damage.size() == 1);
    CHECK(reading.seen.still_open() == 0);
  }
}

TEST_CASE("records and trailing fields of a later optap are skipped and counted") {
  const auto python = static_cast<char>(wire::MetadataRecord(wire::PythonLoaded()).index());
  RawSegment segment;
  segment.add(static_cast<capture::Rare>(200), "an unknown record");
  segment.add(capture::Rare::metadata, "\x7f an unknown kind of metadata");
  segment.add(capture::Rare::metadata, python + std::string("\3old and an unknown member"));
  segment.add(capture::Rare::thread_exit, "an unknown field");
  segment.add(capture::Rare::metadata, python + std::string("\3new"));
  segment.add(capture::Rare::metadata, {&python, 1});
  const Reading reading = segment.read();
  CHECK(reading.outcome.damage.empty());
  CHECK(reading.outcome.skipped_records == 4);
  std::vector<std::string> releases;
  releases.reserve(reading.seen.metadata.size());
  for (const wire::MetadataRecord& record : reading.seen.metadata)
    releases.push_back(std::get<wire::PythonLoaded>(record).release);
  CHECK(releases == std::vector<std::string>{"old", "new", ""});
}

TEST_CASE("journal entries and trailing fields of a later optap are skipped and counted") {
  const std::string bytes = capture::file_header(capture::FileKind::journal) +
                            capture::framed("\x7f an unknown entry") +
                            capture::framed("\2\4full and an unknown field") +
                            capture::journal_frame(capture::RunEnded{3});
  capture::Journal journal;
  CHECK_FALSE(
      capture::read_journal({put(io::TemporaryFolder(), "journal", bytes), bytes.size()}, journal));
  CHECK(journal.skipped_entries == 2);
  CHECK(journal.stopped == "full");
  CHECK(journal.ended == capture::RunEnded{3});
}

TEST_CASE("a file of format 1 or of a newer format is refused, with the optap to use") {
  const auto read = [](std::uint32_t version) {
    return Reading({{0, capture::file_header(capture::FileKind::segment, version)}});
  };
  CHECK_THROWS_WITH_AS(read(1), doctest::Contains("use optap 0.2.0"), capture::UnsupportedFormat);
  CHECK_THROWS_WITH_AS(read(capture::kFormatVersion + 1), doctest::Contains("use a newer optap"),
                       capture::UnsupportedFormat);
}

TEST_CASE("a journal comes back as it was written") {
  const capture::RunStarted start{{"python", "", std::string("a\0b", 3)},
                                  "host",
                                  "mark",
                                  wire::parse_trace_config("gpm"),
                                  {{7}, std::chrono::seconds(8)},
                                  std::chrono::seconds(1'800'000'000)};
  const capture::RunEnded end{3, 1ULL << 40, 9};
  const std::string bytes =
      capture::file_header(capture::FileKind::journal) + capture::journal_frame(start) +
      capture::journal_frame(capture::UntracedEntry{"oops"}) +
      capture::journal_frame(capture::StoringStopped{"full"}) + capture::journal_frame(end);
  capture::Journal journal;
  CHECK_FALSE(
      capture::read_journal({put(io::TemporaryFolder(), "journal", bytes), bytes.size()}, journal));
  CHECK(journal.started == start);
  CHECK(journal.untraced_entries == std::vector<std::string>{"oops"});
  CHECK(journal.stopped == "full");
  CHECK(journal.ended == end);
}

}  // namespace optap::test
