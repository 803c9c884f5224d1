/// This is the schema that docs/reference/tables.md describes. Queries rely on it: add to it, and
/// never rename or remove a column. `run` and `rank` are in the names of the files' folders.
#pragma once

#include <array>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/arrow/table.hpp"
#include "tools/analysis/base/breakdown.hpp"

namespace optap::tools {
namespace tables {

using arrow::Bool;
using arrow::Double;
using arrow::Int32;
using arrow::Int64;
using arrow::List;
using arrow::Table;
using arrow::Text;
using arrow::TextId;

/// Says where an event came from: its stack, its innermost module and the user's own line.
struct Origin {
  std::int32_t stack_id = 0;  ///< It is 0 without a stack.
  std::uint32_t line = 0;
  TextId module = TextId::null;
  TextId file = TextId::null;
  TextId function = TextId::null;
};

struct OriginColumns {
  Table& table;
  Text module{table, "module"};
  Text file{table, "file"};
  Int32 line{table, "line"};
  Text function{table, "function"};
  Int32 stack_id{table, "stack_id"};

  [[gnu::always_inline]] void add(const Origin& origin) {
    module.add(origin.module);
    file.add(origin.file);
    line.add_if(origin.line != 0, origin.line);
    function.add(origin.function);
    stack_id.add_if(origin.stack_id != 0, origin.stack_id);
  }
};

/// Has a column of nanoseconds for each part of a step.
class PartColumns {
 public:
  PartColumns(Table& table, std::string_view prefix, std::span<const std::string_view> parts) {
    for (const std::string_view part : parts)
      columns_.emplace_back(table, std::string(prefix).append(part).append("_ns"));
  }

  /// `times` may be null. Its times from `first` on go into the columns.
  template <class Times>
  void add(const Times* times, std::size_t first = 0) {
    for (Int64& column : columns_)
      times != nullptr ? column.add((*times)[first++]) : column.add_null();
  }

 private:
  std::deque<Int64> columns_;
};

struct Runs : Table {
  using Table::Table;
  Text host{*this, "host"};
  Text launch{*this, "launch"};
  Int32 world_size{*this, "world_size"};
  Int32 pid{*this, "pid"};
  Text command{*this, "command"};
  Int64 ts_ns{*this, "ts_ns"};
  Int32 exit_status{*this, "exit_status"};
  Int32 exit_signal{*this, "exit_signal"};
  Text torch_version{*this, "torch_version"};
  Text python_version{*this, "python_version"};
  Text gpu{*this, "gpu"};
  Int64 steps{*this, "steps"};
  Int64 median_step_ns{*this, "median_step_ns"};
  Int64 ops{*this, "ops"};
  Int64 dropped_ops{*this, "dropped_ops"};
  Int64 capture_bytes{*this, "capture_bytes"};
  Text severity{*this, "severity"};
  Text warnings{*this, "warnings"};
};

struct Steps : Table {
  using Table::Table;
  static constexpr auto kFirstCause = static_cast<std::size_t>(trace::kCountedCauses.front());

  Int64 step{*this, "step"};
  Int64 count{*this, "count"};
  Int64 ts_ns{*this, "ts_ns"};
  Int64 dur_ns{*this, "dur_ns"};
  Bool has_ops{*this, "has_ops"};
  PartColumns host{*this, "", kHostParts};
  PartColumns causes{*this, "",
                     std::span(kCauseParts).subspan(kFirstCause, trace::kCountedCauses.size())};
  PartColumns gpu{*this, "gpu_", kGpuParts};
  Text kind{*this, "kind"};
  Int64 tokens{*this, "tokens"};
  Int64 batch{*this, "batch"};
};

struct Ops : Table {
  using Table::Table;
  Int64 op_id{*this, "op_id"};
  Int64 parent_id{*this, "parent_id"};
  Int32 depth{*this, "depth"};
  Int64 step{*this, "step"};
  Text name{*this, "name"};
  Int64 ts_ns{*this, "ts_ns"};
  Int64 dur_ns{*this, "dur_ns"};
  Int64 self_ns{*this, "self_ns"};
  OriginColumns origin{*this};
  Int32 pid{*this, "pid"};
  Int32 tid{*this, "tid"};
  Int64 forward_op_id{*this, "forward_op_id"};
  Double flops{*this, "flops"};
  Bool is_backward{*this, "is_backward"};
  Bool is_range{*this, "is_range"};
  Bool is_reentry{*this, "is_reentry"};
  Bool is_cut{*this, "is_cut"};
  Double bytes_moved{*this, "bytes_moved"};
};

struct Tensors : Table {
  using Table::Table;
  Int64 op_id{*this, "op_id"};
  Bool is_output{*this, "is_output"};
  Int32 argument{*this, "argument"};
  Int32 element{*this, "element"};
  Text dtype{*this, "dtype"};
  Text device{*this, "device"};
  List shape{*this, "shape"};
  List strides{*this, "strides"};
  Bool is_contiguous{*this, "is_contiguous"};
  Int64 bytes{*this, "bytes"};
};

/// Kernels and copies both begin with these columns.
struct GpuWork : Table {
  using Table::Table;
  Int64 op_id{*this, "op_id"};
  Int64 step{*this, "step"};
  Text name{*this, "name"};
  Int64 ts_ns{*this, "ts_ns"};
  Int64 dur_ns{*this, "dur_ns"};
  Int64 launch_ts_ns{*this, "launch_ts_ns"};
  OriginColumns origin{*this};
  Int32 pid{*this, "pid"};
  Int32 device{*this, "device"};
  Int64 stream{*this, "stream"};
  Int64 captured_op_id{*this, "captured_op_id"};
};

struct Kernels : GpuWork {
  using GpuWork::GpuWork;
  List grid{*this, "grid"};
  List block{*this, "block"};
  Int32 registers{*this, "registers"};
  Int64 shared_bytes{*this, "shared_bytes"};
  Int64 local_bytes{*this, "local_bytes"};
  Int64 stack_bytes{*this, "stack_bytes"};
  Double occupancy{*this, "occupancy"};
  Text limited_by{*this, "limited_by"};
  Bool is_communication{*this, "is_communication"};
};

struct Copies : GpuWork {
  using GpuWork::GpuWork;
  Int64 bytes{*this, "bytes"};
};

struct Collectives : Table {
  using Table::Table;
  Int64 op_id{*this, "op_id"};
  Int64 match_id{*this, "match_id"};
  Int64 step{*this, "step"};
  Text kind{*this, "kind"};
  Text group_name{*this, "group_name"};
  Int32 group_size{*this, "group_size"};
  Int32 peer{*this, "peer"};
  Text dtype{*this, "dtype"};
  Int64 bytes{*this, "bytes"};
  Int64 call_ts_ns{*this, "call_ts_ns"};
  Int64 ts_ns{*this, "ts_ns"};
  Int64 dur_ns{*this, "dur_ns"};
};

struct Stacks : Table {
  using Table::Table;
  Int32 stack_id{*this, "stack_id"};
  Int32 depth{*this, "depth"};
  Text module{*this, "module"};
  Text module_class{*this, "module_class"};
  Text file{*this, "file"};
  Int32 line{*this, "line"};
  Text function{*this, "function"};
  Text code{*this, "code"};
  Bool is_native{*this, "is_native"};
};

/// Samples and stalls both begin with these columns.
struct ThreadIntervals : Table {
  using Table::Table;
  Int64 step{*this, "step"};
  Int64 ts_ns{*this, "ts_ns"};
  Int64 dur_ns{*this, "dur_ns"};
  OriginColumns origin{*this};
  Int32 pid{*this, "pid"};
  Int32 tid{*this, "tid"};
  Text thread{*this, "thread"};
};

struct Samples : ThreadIntervals {
  using ThreadIntervals::ThreadIntervals;
  Text op_name{*this, "op_name"};
  Bool in_operator{*this, "in_operator"};
  Text wait{*this, "wait"};
  Int64 running_ns{*this, "running_ns"};
  Int64 runnable_ns{*this, "runnable_ns"};
  Int64 asleep_ns{*this, "asleep_ns"};
};

struct Stalls : ThreadIntervals {
  using ThreadIntervals::ThreadIntervals;
  Text kind{*this, "kind"};
  Int32 generation{*this, "generation"};
  Text holder{*this, "holder"};
};

struct Counters : Table {
  using Table::Table;
  Int64 step{*this, "step"};
  Text name{*this, "name"};
  Int64 ts_ns{*this, "ts_ns"};
  Double value{*this, "value"};
  Int32 pid{*this, "pid"};
};

struct Allocations : Table {
  using Table::Table;
  Int64 op_id{*this, "op_id"};
  Int64 step{*this, "step"};
  Int64 ts_ns{*this, "ts_ns"};
  Text device{*this, "device"};
  Int64 bytes{*this, "bytes"};
  Int64 total_bytes{*this, "total_bytes"};
  OriginColumns origin{*this};
  Int32 pid{*this, "pid"};
};

struct Ranges : Table {
  using Table::Table;
  Text name{*this, "name"};
  Int64 count{*this, "count"};
  Int64 total_ns{*this, "total_ns"};
  Int64 p50_ns{*this, "p50_ns"};
  Int64 p90_ns{*this, "p90_ns"};
  Int64 p99_ns{*this, "p99_ns"};
  Int64 max_ns{*this, "max_ns"};
  Text slowest_name{*this, "slowest_name"};
  Text slowest_arguments{*this, "slowest_arguments"};
  Text slowest_cause{*this, "slowest_cause"};
};

struct Findings : Table {
  using Table::Table;
  Int32 number{*this, "number"};
  Text kind{*this, "kind"};
  Text title{*this, "title"};
  Text message{*this, "message"};
  Text advice{*this, "advice"};
  Int64 total_ns{*this, "total_ns"};
  Int64 per_step_ns{*this, "per_step_ns"};
  Double share{*this, "share"};
  Text file{*this, "file"};
  Int32 line{*this, "line"};
  Text function{*this, "function"};
  Int64 worst_step{*this, "worst_step"};
};

}  // namespace tables

/// Holds the tables of one rank.
struct Tables {
  arrow::Output output;
  tables::Runs runs{output, "runs"};
  tables::Steps steps{output, "steps"};
  tables::Ops ops{output, "ops"};
  tables::Tensors tensors{output, "tensors"};
  tables::Kernels kernels{output, "kernels"};
  tables::Copies copies{output, "copies"};
  tables::Collectives collectives{output, "collectives"};
  tables::Stacks stacks{output, "stacks"};
  tables::Samples samples{output, "samples"};
  tables::Stalls stalls{output, "stalls"};
  tables::Counters counters{output, "counters"};
  tables::Allocations allocations{output, "allocations"};
  tables::Findings findings{output, "findings"};
  tables::Ranges ranges{output, "ranges"};

  auto all() {
    return std::to_array<arrow::Table*>({&runs, &steps, &ops, &tensors, &kernels, &copies,
                                         &collectives, &stacks, &samples, &stalls, &counters,
                                         &allocations, &findings, &ranges});
  }
  void flush() {
    for (arrow::Table* const table : all()) table->flush();
  }
};

inline std::vector<std::string> table_names() {
  Tables tables;
  std::vector<std::string> names;
  for (const arrow::Table* const table : tables.all()) names.emplace_back(table->table_name());
  return names;
}

}  // namespace optap::tools
