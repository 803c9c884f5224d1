/// Holds what a trace says beside its events.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "formats/import/json/fields.hpp"
#include "formats/wire/metadata_records.hpp"

namespace optap::imports {

struct TraceHeader {
  std::int64_t base = 0;  ///< Times count from this, in nanoseconds since 1970.
  std::string host;
  std::optional<std::int32_t> pid;  ///< Only an execution trace has one.
  /// An execution trace began and ended then, in milliseconds on a clock of its own.
  std::optional<std::int64_t> start;
  std::optional<std::int64_t> finish;
  std::optional<std::uint32_t> rank;
  std::uint32_t world_size = 0;
  std::string backend;
  std::vector<wire::GroupJoined> groups;
  std::vector<wire::GpuDevice> devices;
  std::map<std::int32_t, std::string> programs;
  std::map<std::pair<std::int32_t, std::int32_t>, std::string> thread_names;

  /// Takes a member of the outermost object of a Kineto trace.
  void add(const Field& member);
  /// Does the same for an execution trace.
  void add_of_execution(const Field& member);
  /// Takes a list of process groups, unless some are known.
  void add_groups(const Field& list);
};

}  // namespace optap::imports
