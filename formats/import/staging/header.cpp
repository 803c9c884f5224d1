#include "formats/import/staging/header.hpp"

#include <algorithm>
#include <ctime>
#include <numeric>

#include "formats/wire/rank_list.hpp"

namespace optap::imports {
namespace {

constexpr std::int64_t kLatestBase = std::int64_t{1} << 61;
constexpr std::size_t kMaxDevices = 1024;
constexpr std::size_t kMaxGroups = 1 << 16;
/// This limits all groups together, since a group of any size can be given in a few bytes.
constexpr std::size_t kMaxMembers = 1 << 24;

void check_count(std::size_t count, std::size_t most, std::string_view what) {
  if (count > most) throw BadValue(fmt::format("more than {} {}, which is the limit", most, what));
}

std::uint32_t count_of_ranks(const Field& field) {
  const std::int64_t count = field.integer();
  if (count < 0 || count >= wire::kMostRanks)
    field.reject(fmt::format("from 0 to {}", wire::kMostRanks - 1));
  return static_cast<std::uint32_t>(count);
}

wire::GpuDevice device_of(const Field& object) {
  const auto [id, name, memory, major, minor, multiprocessors, warp, block_threads, block_registers,
              block_shared, opt_in, threads, registers, shared] =
      object.pick("id", "name", "totalGlobalMem", "computeMajor", "computeMinor", "numSms",
                  "warpSize", "maxThreadsPerBlock", "regsPerBlock", "sharedMemPerBlock",
                  "sharedMemPerBlockOptin", "maxThreadsPerMultiprocessor", "regsPerMultiprocessor",
                  "sharedMemPerMultiprocessor");
  // Kineto leaves this out. NVIDIA's driver keeps it in every block from Ampere on.
  const std::uint64_t reserved = major.id() >= 8 && registers ? 1024 : 0;
  return {id.id(),
          std::string(name.text()),
          static_cast<std::uint64_t>(memory.integer()),
          major.id(),
          minor.id(),
          multiprocessors.id(),
          warp.id(),
          block_threads.id(),
          block_registers.id(),
          block_shared.id(),
          opt_in.id(),
          reserved,
          threads.id(),
          registers.id(),
          shared.id()};
}

/// An execution trace has its start in local time, with no zone. It is taken to be this machine's.
std::int64_t nanoseconds_of(const Field& local_time) {
  std::tm parts{.tm_isdst = -1};
  if (strptime(std::string(local_time.text()).c_str(), "%Y-%m-%d %H:%M:%S", &parts) == nullptr)
    local_time.reject("a time like 2024-08-07 23:45:10");
  constexpr std::int64_t kSecond = 1'000'000'000;
  return std::clamp<std::int64_t>(std::mktime(&parts), 0, kLatestBase / kSecond) * kSecond;
}

}  // namespace

void TraceHeader::add(const Field& member) {
  if (member.name == "baseTimeNanoseconds") {
    // Tools that rewrite a trace in doubles keep all that matters of it.
    const double rough = member.real();
    if (rough < 0 || rough >= static_cast<double>(kLatestBase)) member.reject("a time since 1970");
    base = member.value->is_int64() ? member.integer() : static_cast<std::int64_t>(rough);
  } else if (member.name == "host_name") {
    host = member.text();
  } else if (member.name == "deviceProperties") {
    for (const dom::element one : member.list()) {
      devices.push_back(device_of({member.name, one}));
      check_count(devices.size(), kMaxDevices, "devices");
    }
  } else if (member.name == "distributedInfo") {
    const auto [own, size, name, config] =
        member.pick("rank", "world_size", "backend", "pg_config");
    if (own && own.integer() != -1) rank = count_of_ranks(own);
    if (size.integer() != -1) world_size = count_of_ranks(size);
    backend = name.text();
    if (config && config.value->is_array()) add_groups(config);
  }
}

void TraceHeader::add_of_execution(const Field& member) {
  if (member.name == "pid") pid = static_cast<std::int32_t>(member.id());
  if (member.name == "start_ts" && member.value->is_int64()) start = member.integer();
  if (member.name == "finish_ts" && member.value->is_int64()) finish = member.integer();
  if (member.name == "time") base = nanoseconds_of(member);
}

void TraceHeader::add_groups(const Field& list) {
  if (!groups.empty()) return;
  std::size_t members = 0;
  for (const dom::element one : list.list()) {
    const auto [name, description, config, listed, size, other_size] = Field{list.name, one}.pick(
        "pg_name", "pg_desc", "backend_config", "ranks", "pg_size", "group_size");
    std::vector<std::uint32_t> ranks;
    if (listed && listed.value->is_array()) {
      for (const dom::element member : listed.list())
        ranks.push_back(count_of_ranks({listed.name, member}));
    }
    if (ranks.empty()) {  // It has them all.
      ranks.resize(count_of_ranks(size.or_else(other_size)));
      std::iota(ranks.begin(), ranks.end(), 0);
      if (world_size == 0) world_size = static_cast<std::uint32_t>(ranks.size());
    }
    check_count(groups.size() + 1, kMaxGroups, "process groups");
    check_count(members += ranks.size(), kMaxMembers, "members of process groups");
    groups.push_back({std::string(name.text()), std::string(description.text()),
                      std::string(config.text()), wire::format_ranks(ranks)});
  }
}

}  // namespace optap::imports
