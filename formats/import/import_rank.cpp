#include <fmt/ranges.h>

#include "formats/capture/folder.hpp"
#include "formats/capture/journal.hpp"
#include "formats/import/et_reader.hpp"
#include "formats/import/json_stream.hpp"
#include "formats/import/kineto_reader.hpp"
#include "formats/import/process_builder.hpp"
#include "formats/import/traces.hpp"
#include "formats/text/units.hpp"

namespace optap::imports {
namespace {

namespace fs = std::filesystem;
using text::counted;

class RankImport {
 public:
  RankImport(const RankTraces& traces, const fs::path& folder, const Progress& progress)
      : traces_(traces), folder_(folder), progress_(progress), timeline_(folder) {}

  ImportedRank run() {
    std::optional<Pairing> pairing;
    if (traces_.kineto && traces_.execution) pairing.emplace(folder_);
    if (traces_.kineto) read_kineto(*traces_.kineto, pairing ? &*pairing : nullptr);
    if (traces_.execution) read_execution(*traces_.execution, pairing ? &*pairing : nullptr);
    if (pairing) finish_pairing(*pairing);

    const std::string name = fmt::format("{}", fmt::join(files_, " and "));
    if (timeline_.empty()) {
      throw std::runtime_error(fmt::format("{} holds no op, Python call or GPU activity{}{}", name,
                                           losses_.empty() ? "" : ": ", fmt::join(losses_, "; ")));
    }
    if (std::chrono::nanoseconds(timeline_.last() - timeline_.first()) > TraceClock::kLongest) {
      throw std::runtime_error(fmt::format(
          "{}: its times reach from {} to {} us, and the limit is {} days", name,
          timeline_.first() / 1000, timeline_.last() / 1000, TraceClock::kLongest.count()));
    }
    // No time may come before 1970.
    const bool runs = traces_.kineto.has_value();
    const std::int64_t start =
        std::max<std::int64_t>(header_.base + (runs ? timeline_.first() : 0), 0);
    const TraceClock clock{timeline_.first(), start - timeline_.first(), runs};
    try {
      write_journal(clock, write_processes(clock));
    } catch (const std::range_error& error) {
      throw std::runtime_error(fmt::format("{}: {}", name, error.what()));
    }
    for (const std::string& loss : losses_) warnings_.push_back(loss);
    return {rank(), header_.world_size, header_.host, std::chrono::nanoseconds(start),
            std::move(warnings_)};
  }

 private:
  [[nodiscard]] std::uint32_t rank() const { return header_.rank.value_or(traces_.rank); }

  void read(const fs::path& path, const JsonStream::Take& member, std::string_view noun,
            const JsonStream::Take& item) {
    files_.push_back(path.string());
    JsonStream stream(path, progress_);
    stream.open_list(member);
    while (stream.read_items(item)) {
    }
    stream.finish(member);
    if (stream.is_cut()) {
      losses_.push_back(fmt::format("{} is cut off after {}, as by a crash; the rest is missing",
                                    path.filename().string(), counted(stream.items(), noun)));
    }
  }

  void read_kineto(const fs::path& path, Pairing* pairing) {
    KinetoReader reader(header_, timeline_, pairing);
    const auto member = [&](const Field& field) { header_.add(field); };
    read(path, member, "event", [&](const Field& event) { reader.add(event); });
    pids_ = reader.pids();
    has_gpu_ = reader.has_gpu();
    for (const auto& [words, count] : reader.left_out()) {
      losses_.push_back(fmt::format("left out {} {} in {}", counted(count, "event"), words,
                                    path.filename().string()));
    }
    if (pairing == nullptr)
      warnings_.emplace_back("a torch.profiler trace has no outputs, schemas or tensor ids");
    if (reader.has_python()) {
      warnings_.emplace_back(
          "where a torch.profiler trace does not tell an op's line, that of its function is shown");
    }
  }

  void read_execution(const fs::path& path, Pairing* pairing) {
    EtReader reader(header_, timeline_, pairing, folder_);
    const auto member = [&](const Field& field) {
      if (pairing == nullptr) header_.add_of_execution(field);
    };
    read(path, member, "node", [&](const Field& node) { reader.add(node); });
    reader.finish();
    if (pairing != nullptr) return;
    pids_ = {header_.pid.value_or(0)};
    warnings_.emplace_back(
        "an execution trace has no times, so all are shown as 0; give its torch.profiler trace "
        "too");
  }

  void finish_pairing(Pairing& pairing) {
    const Pairing::Counts counts = pairing.finish(timeline_);
    if (counts.lone_nodes == 0) return;
    if (counts.paired == 0) {
      throw std::runtime_error(fmt::format(
          "{} and {} have no op in common, so they are not of one profile; give only one of them",
          files_[0], files_[1]));
    }
    losses_.push_back(fmt::format("left out {} of {} that the torch.profiler trace lacks",
                                  counted(counts.lone_nodes, "node"),
                                  fs::path(files_[1]).filename().string()));
  }

  ProcessPlan plan_of(std::uint32_t number, capture::Ticks start) {
    const std::int32_t pid = number < pids_.size() ? pids_[number] : 0;
    ProcessPlan plan{number, {pid & INT32_MAX, 0, header_.programs[pid], start}};
    for (auto name = header_.thread_names.lower_bound({pid, INT32_MIN});
         name != header_.thread_names.end() && name->first.first == pid; ++name)
      plan.thread_names[name->first.second] = name->second;
    if (has_gpu_) {
      plan.notes.emplace_back(wire::GpuStatus{.started = 1});
      plan.notes.insert(plan.notes.end(), header_.devices.begin(), header_.devices.end());
    }
    if (number == 0 && header_.world_size > 0) {
      plan.notes.emplace_back(wire::RankJoined{rank(), header_.world_size, header_.backend});
      plan.notes.insert(plan.notes.end(), header_.groups.begin(), header_.groups.end());
    }
    return plan;
  }

  /// Returns how many there are.
  std::uint64_t write_processes(const TraceClock& clock) {
    std::optional<ProcessBuilder> builder;
    std::uint64_t count = 0;
    std::uint32_t process = 0;
    timeline_.drain([&](const Event& event, std::string_view body) {
      if (!builder || event.process != process) {
        if (builder) builder->finish();
        process = event.process;
        builder.emplace(plan_of(process, clock.ticks(event.begin)), timeline_, clock, folder_);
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
    if (!has_gpu_)
      journal.write(capture::journal_frame(capture::GpuUnavailable{"the trace has none", true}));
    journal.write(capture::journal_frame(capture::RunEnded{processes}));
  }

  const RankTraces& traces_;
  const fs::path& folder_;
  const Progress& progress_;
  Timeline timeline_;
  Header header_;
  std::vector<std::string> files_;
  std::vector<std::int32_t> pids_;
  bool has_gpu_ = false;
  std::vector<std::string> warnings_;  ///< Of what such files never have.
  std::vector<std::string> losses_;
};

}  // namespace

ImportedRank import_rank(const RankTraces& traces, const fs::path& folder,
                         const Progress& progress) {
  io::make_folders(folder);
  return RankImport(traces, folder, progress).run();
}

}  // namespace optap::imports
