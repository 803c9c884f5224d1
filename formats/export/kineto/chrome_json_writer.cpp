#include "formats/export/kineto/chrome_json_writer.hpp"

#include <algorithm>

#include "formats/base/json_writer.hpp"
#include "formats/export/timeline/collectives.hpp"
#include "formats/trace/group_json.hpp"

namespace optap::kineto {
namespace {

using trace::Time;

/// Kineto's times count from the start of the current quarter-year, so that they fit a double.
constexpr std::chrono::seconds kBasePeriod{7889238};
constexpr std::chrono::hours kClockLeeway{48};

text::JsonObject device_json(const trace::GpuDevice& device) {
  text::JsonObject object;
  object.add("id", device.id).add("name", device.name);
  // An imported trace may not tell all of these, and no device has 0 of any.
  const auto add = [&](std::string_view name, std::uint64_t figure) {
    if (figure != 0) object.add(name, figure);
  };
  add("totalGlobalMem", device.memory);
  if (device.major != 0) object.add("computeMajor", device.major).add("computeMinor", device.minor);
  add("maxThreadsPerBlock", device.block_threads);
  add("maxThreadsPerMultiprocessor", device.multiprocessor_threads);
  add("regsPerBlock", device.block_registers);
  add("warpSize", device.warp_size);
  add("sharedMemPerBlock", device.block_shared);
  add("numSms", device.multiprocessors);
  add("regsPerMultiprocessor", device.multiprocessor_registers);
  add("sharedMemPerBlockOptin", device.block_shared_opt_in);
  add("sharedMemPerMultiprocessor", device.multiprocessor_shared);
  return object;
}

// HolisticTraceAnalysis takes the first "rank": that a space follows.
text::Json distributed_json(const trace::Run& run) {
  text::JsonObject info;
  info.add("rank", run.rank);
  if (run.world_size > 0) info.add("world_size", run.world_size);
  if (run.groups.empty()) return info.line();
  std::vector<text::Json> groups;
  groups.reserve(run.groups.size());
  for (const trace::ProcessGroup& group : run.groups) {
    groups.push_back(trace::group_json(group)
                         .add("pg_size", group.ranks.size())
                         .add("ranks", group.ranks)
                         .line());
  }
  return info.add("backend", run.backend)
      .add("pg_count", groups.size())
      .add("pg_config", groups)
      .line();
}

}  // namespace

io::TextBuffer& operator<<(io::TextBuffer& out, Microseconds value) {
  const auto count = static_cast<std::uint64_t>(std::max(value.time, Time{}).count());
  const auto digit = [count](unsigned unit) {
    return static_cast<char>('0' + (count / unit % 10));
  };
  const char fraction[] = {'.', digit(100), digit(10), digit(1)};
  return out << count / 1000 << std::string_view(fraction, sizeof fraction);
}

EventFile::EventFile(const trace::Run& run, const std::filesystem::path& path)
    : out_(path), start_(run.start) {
  // No time may come before the base, though a rank may have begun a little before the first run.
  const Time start =
      run.job_start ? std::max(*run.job_start - kClockLeeway, Time{}) : run.start + run.unix_offset;
  const Time base = start - start % kBasePeriod;
  shift_ = run.unix_offset - base;
  out_ << R"({"schemaVersion": 1, "distributedInfo": )" << distributed_json(run).text
       << R"(, "deviceProperties": )" << text::json_rows(run.devices, device_json).text
       << ",\n\"displayTimeUnit\": \"ms\", \"baseTimeNanoseconds\": " << base.count()
       << ", \"host_name\": " << text::json_string(run.host)
       << ", \"traceName\": " << text::json_string(run.id);
  if (run.job_start) out_ << ", \"optap_clock\": " << clock_json(run.clock).line().text;
  out_ << ",\n\"optap_problems\": " << text::json_of(run.diagnostics) << ",\n\"traceEvents\": [";
}

void EventFile::add(const Span& span) {
  event(R"({"ph":"X",)", span.label.json, span.track, span.begin)
      << R"(,"dur":)" << Microseconds{span.end - span.begin} << R"(,"args":{)" << span.args << "}}";
  if (const std::optional<Flow>& flow = span.flow) {
    if (flow->first) write_flow(R"({"ph":"s")", *flow, flow->track, flow->time);
    write_flow(R"({"ph":"f","bp":"e")", *flow, span.track, span.begin);
  }
}

void EventFile::add_instant(const Label& label, Track track, Time time, std::string_view args) {
  event(R"({"ph":"i","s":"t",)", label.json, track, time) << R"(,"args":{)" << args << "}}";
}

void EventFile::write_flow(std::string_view opening, const Flow& flow, Track track, Time time) {
  event(opening, {}, track, time) << R"(,"cat":")" << flow.name << R"(","name":")" << flow.name
                                  << R"(","id":)" << flow.id << "}";
}

void EventFile::name_process(std::int64_t pid, std::string_view name, std::string_view label,
                             std::int64_t order) {
  write_metadata("process_name", {pid}, "name", text::json_string(name));
  write_metadata("process_labels", {pid}, "labels", text::json_string(label));
  write_metadata("process_sort_index", {pid}, "sort_index", std::to_string(order));
}

void EventFile::name_track(Track track, std::string_view name, std::int64_t order) {
  write_metadata("thread_name", track, "name", text::json_string(name));
  write_metadata("thread_sort_index", track, "sort_index", std::to_string(order));
}

void EventFile::commit() {
  out_ << "\n]}\n";
  out_.commit();
}

void EventFile::write_metadata(std::string_view name, Track track, std::string_view key,
                               std::string_view value) {
  event(fmt::format(R"({{"ph":"M","name":"{}")", name), {}, track, start_)
      << R"(,"args":{")" << key << "\":" << value << "}}";
}

}  // namespace optap::kineto
