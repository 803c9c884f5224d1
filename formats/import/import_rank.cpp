#include <fmt/ranges.h>

#include "formats/base/units.hpp"
#include "formats/capture/directory_layout.hpp"
#include "formats/capture/journal.hpp"
#include "formats/import/et/reader.hpp"
#include "formats/import/importer.hpp"
#include "formats/import/json/stream.hpp"
#include "formats/import/kineto/reader.hpp"
#include "formats/import/process_builder.hpp"

namespace optap::imports {
namespace {

namespace fs = std::filesystem;
using text::counted;

/// Returns whether an execution trace can have been recorded between two times since 1970. It tells
/// its start in a zone that it does not name, and zones differ by quarters of an hour.
bool may_coincide(const TraceHeader& execution, std::int64_t first, std::int64_t last) {
  constexpr double kSecond = 1e9;
  constexpr double kQuarter = 900;
  constexpr int kFarthestZone = 26 * 4;
  constexpr double kLeeway = 2;
  constexpr double kYear2017 = 1.48e9;  // An earlier time counts from something else.
  const double begin = static_cast<double>(first) / kSecond;
  const double end = static_cast<double>(last) / kSecond;
  if (execution.base == 0 || !execution.start || !execution.finish || begin < kYear2017)
    return true;
  const double length =
      (static_cast<double>(*execution.finish) - static_cast<double>(*execution.start)) / 1000;
  for (int zone = -kFarthestZone; zone <= kFarthestZone; ++zone) {
    const double start = (static_cast<double>(execution.base) / kSecond) + (zone * kQuarter);
    if (start - kLeeway <= end && begin <= start + length + kLeeway) return true;
  }
  return false;
}

class RankImport {
 public:
  RankImport(const RankTraces& traces, const fs::path& folder, const Progress& progress)
      : traces_(traces), folder_(folder), progress_(progress), events_(folder) {}

  ImportedRank run() {
    std::optional<TraceLinker> linker;
    if (traces_.kineto && traces_.execution) linker.emplace(folder_);
    if (traces_.kineto) read_kineto(*traces_.kineto, linker ? &*linker : nullptr);
    if (traces_.execution) read_execution(*traces_.execution, linker ? &*linker : nullptr);
    if (linker) finish_linking(*linker);

    const std::string name = fmt::format("{}", fmt::join(files_, " and "));
    if (events_.empty()) {
      throw std::runtime_error(fmt::format("{} holds no op, Python call or GPU activity{}{}", name,
                                           losses_.empty() ? "" : ": ", fmt::join(losses_, "; ")));
    }
    if (std::chrono::nanoseconds(events_.last() - events_.first()) > TraceClock::kLongest) {
      throw std::runtime_error(
          fmt::format("{}: its times reach from {} to {} us, and the limit is {} days", name,
                      events_.first() / 1000, events_.last() / 1000, TraceClock::kLongest.count()));
    }
    // No time may come before 1970.
    const bool runs = traces_.kineto.has_value();
    const std::int64_t start =
        std::max<std::int64_t>(header_.base + (runs ? events_.first() : 0), 0);
    const TraceClock clock{events_.first(), start - events_.first(), runs};
    try {
      write_journal(clock, write_processes(clock));
    } catch (const std::range_error& error) {
      throw std::runtime_error(fmt::format("{}: {}", name, error.what()));
    }
    for (const std::string& loss : losses_) warnings_.push_back(loss);
    return {rank(),
            header_.world_size,
            header_.host,
            std::chrono::nanoseconds(start),
            std::move(warnings_),
            std::move(truncations_)};
  }

 private:
  [[nodiscard]] std::uint32_t rank() const { return header_.rank.value_or(traces_.rank); }

  /// Returns whether the file is cut off.
  bool read(const fs::path& path, const JsonStream::Consumer& member, std::string_view noun,
            const JsonStream::Consumer& item) {
    files_.push_back(path.string());
    JsonStream stream(path, progress_);
    stream.open_list(member);
    while (stream.read_items(item)) {
    }
    stream.finish(member);
    if (stream.is_cut()) {
      losses_.push_back(fmt::format("{} is cut off after {}, as by a crash; the rest is missing",
                                    path.filename().string(), counted(stream.items(), noun)));
      truncations_.push_back(losses_.back());
    }
    return stream.is_cut();
  }

  void read_kineto(const fs::path& path, TraceLinker* linker) {
    KinetoReader reader(header_, events_, linker);
    const auto member = [&](const Field& field) { header_.add(field); };
    is_kineto_cut_ = read(path, member, "event", [&](const Field& event) { reader.add(event); });
    pids_ = reader.pids();
    devices_ = reader.devices();
    for (const auto& [description, count] : reader.skipped()) {
      losses_.push_back(fmt::format("left out {} {} in {}", counted(count, "event"), description,
                                    path.filename().string()));
    }
    if (linker == nullptr)
      warnings_.emplace_back("a torch.profiler trace has no outputs, schemas or tensor ids");
    if (reader.has_python()) {
      warnings_.emplace_back(
          "where a torch.profiler trace does not tell an op's line, that of its function is shown");
    }
  }

  void read_execution(const fs::path& path, TraceLinker* linker) {
    EtReader reader(header_, events_, linker, folder_);
    const auto member = [&](const Field& field) {
      (linker != nullptr ? execution_header_ : header_).add_of_execution(field);
    };
    read(path, member, "node", [&](const Field& node) { reader.add(node); });
    reader.finish();
    if (linker != nullptr) return;
    pids_ = {header_.pid.value_or(0)};
    warnings_.emplace_back(
        "an execution trace has no times, so all are shown as 0; give its torch.profiler trace "
        "too");
  }

  void finish_linking(TraceLinker& linker) {
    try {
      // Ids begin anew in each run, so those of two runs can agree on every op.
      const auto process =
          execution_header_.pid ? std::ranges::find(pids_, *execution_header_.pid) : pids_.begin();
      const TraceLinker::Counts counts =
          linker.finish(events_, static_cast<std::uint32_t>(process - pids_.begin()));
      if (counts.paired > 0 && !linker.has_shapes() &&
          !may_coincide(execution_header_, header_.base + events_.first(),
                        header_.base + events_.last()))
        throw BadValue("they were recorded at different times");
      if (counts.unmatched_spans > counts.paired) {
        losses_.push_back(fmt::format(
            "{} has only {} of the {}; the others have no outputs, schemas or tensor ids",
            fs::path(files_[1]).filename().string(), text::grouped(counts.paired),
            counted(counts.paired + counts.unmatched_spans, "op")));
      }
      if (counts.unmatched_nodes == 0) return;
      losses_.push_back(fmt::format("left out {} of {} that the torch.profiler trace lacks",
                                    counted(counts.unmatched_nodes, "node"),
                                    fs::path(files_[1]).filename().string()));
    } catch (const BadValue& reason) {
      const bool is_other_process =
          execution_header_.pid && std::ranges::count(pids_, *execution_header_.pid) == 0;
      throw std::runtime_error(
          fmt::format("{} and {} cannot be read as one profile: {}{}; give only one of them",
                      files_[0], files_[1], reason.what(),
                      is_other_process ? ", since they are of different processes" : ""));
    }
  }

  /// Returns why the work on the devices is not all known. Returns nothing if it is, or if there is
  /// no sign of any.
  [[nodiscard]] std::string missing_gpu_work() const {
    if (!devices_.unread.empty())
      return fmt::format("optap does not read the trace's {} events",
                         fmt::join(devices_.unread, " and "));
    if (!traces_.kineto) return "an execution trace does not record it";
    if (is_kineto_cut_) return "the trace is cut off, so it may lack GPU work";
    if (devices_.has_untimed_work) return "the trace has GPU work without usable times";
    if (devices_.has_launches && !devices_.has_work)
      return "the trace has launches, but not the work that they started";
    return {};
  }

  /// Calls alone show an idle GPU only if nothing suggests work that is missing.
  [[nodiscard]] bool knows_gpu() const {
    return devices_.has_work || (devices_.has_events && missing_gpu_work().empty());
  }

  ProcessSetup setup_of(std::uint32_t number, capture::Ticks start) {
    const std::int32_t pid = number < pids_.size() ? pids_[number] : 0;
    ProcessSetup setup{number, {pid & INT32_MAX, 0, header_.programs[pid], start}};
    for (auto name = header_.thread_names.lower_bound({pid, INT32_MIN});
         name != header_.thread_names.end() && name->first.first == pid; ++name)
      setup.thread_names[name->first.second] = name->second;
    if (knows_gpu()) {
      const std::string missing = missing_gpu_work();
      setup.metadata.emplace_back(wire::GpuStatus{
          .coverage = missing.empty() ? wire::GpuStatus::kWhole : wire::GpuStatus::kPartial,
          .error = missing});
    }
    if (devices_.has_events)
      setup.metadata.insert(setup.metadata.end(), header_.devices.begin(), header_.devices.end());
    if (number == 0 && header_.world_size > 0) {
      setup.metadata.emplace_back(wire::RankJoined{rank(), header_.world_size, header_.backend});
      setup.metadata.insert(setup.metadata.end(), header_.groups.begin(), header_.groups.end());
    }
    return setup;
  }

  /// Returns how many there are.
  std::uint64_t write_processes(const TraceClock& clock) {
    std::optional<ProcessBuilder> builder;
    std::uint64_t count = 0;
    std::uint32_t process = 0;
    events_.drain([&](const Event& event, std::string_view body) {
      if (!builder || event.process != process) {
        if (builder) builder->finish();
        process = event.process;
        builder.emplace(setup_of(process, clock.ticks(event.begin)), events_, clock, folder_);
        ++count;
      }
      builder->add(event, body);
    });
    if (builder) builder->finish();
    return count;
  }

  void write_journal(const TraceClock& clock, std::uint64_t processes) const {
    io::File journal = io::File::create(folder_ / capture::kJournalName);
    journal.write(capture::file_header(capture::FileKind::journal));
    journal.write(capture::journal_frame(
        capture::RunStarted{.command = files_,
                            .host = header_.host,
                            .origin = clock.sample(clock.first),
                            .unix_time = std::chrono::nanoseconds(clock.base + clock.first)}));
    if (!knows_gpu()) {
      const std::string reason = missing_gpu_work();
      journal.write(capture::journal_frame(
          capture::GpuUnavailable{reason.empty() ? "the trace has none" : reason, true}));
    }
    journal.write(capture::journal_frame(capture::RunEnded{processes}));
  }

  const RankTraces& traces_;
  const fs::path& folder_;
  const Progress& progress_;
  EventSorter events_;
  TraceHeader header_;
  TraceHeader execution_header_;  ///< The execution trace of a pair fills this.
  std::vector<std::string> files_;
  std::vector<std::int32_t> pids_;
  DeviceEvents devices_;
  bool is_kineto_cut_ = false;
  std::vector<std::string> warnings_;  ///< They say what such files never have.
  std::vector<std::string> losses_;
  std::vector<std::string> truncations_;
};

}  // namespace

ImportedRank import_rank(const RankTraces& traces, const fs::path& folder,
                         const Progress& progress) {
  io::make_folders(folder);
  return RankImport(traces, folder, progress).run();
}

}  // namespace optap::imports
