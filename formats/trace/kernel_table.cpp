#include "formats/trace/kernel_table.hpp"

#include <algorithm>
#include <functional>

namespace optap::trace {
namespace {

/// A job whose shapes never repeat launches ever new grids.
constexpr std::size_t kMaxRows = 50'000;

std::string key_of(const KernelRow& row) {
  const GpuShape& shape = row.shape;
  return fmt::format("{} {} {} {} {} {} {} {} {} {} {}", shape.name, shape.device, shape.grid,
                     shape.block, shape.cluster, shape.registers, shape.static_shared,
                     shape.dynamic_shared, shape.local, row.facts.cubins, row.facts.sources);
}

}  // namespace

void KernelTable::on_gpu_activity(const GpuActivity& activity) {
  if (activity.kernel == nullptr) return;
  KernelRow& row = *by_shape_.get(activity.shape, [&] { return &row_for(activity); });
  ++row.launches;
  row.time += activity.end - activity.begin;
}

KernelRow& KernelTable::row_for(const GpuActivity& kernel) {
  KernelRow row{*kernel.shape, *kernel.kernel};
  if (rows_.size() >= kMaxRows && !rows_.contains(key_of(row))) {
    row.any_grid = true;
    row.shape.grid = {};
  }
  return rows_.try_emplace(key_of(row), row).first->second;
}

std::vector<KernelRow> KernelTable::rows() const {
  std::vector<KernelRow> rows;
  rows.reserve(rows_.size());
  for (const auto& [key, row] : rows_) rows.push_back(row);
  std::ranges::stable_sort(rows, std::greater(), &KernelRow::time);
  return rows;
}

text::JsonObject kernel_json(const KernelRow& row) {
  const GpuShape& shape = row.shape;
  const KernelFacts& facts = row.facts;
  const auto occupancy = [&](auto member) {
    return facts.occupancy ? std::optional(*facts.occupancy.*member) : std::nullopt;
  };
  const bool has_shared = shape.shared_bytes().has_value();
  text::JsonObject object;
  object.add("name", facts.name)
      .add("mangled_name", shape.name)
      .add("launches", row.launches)
      .add("total_ns", row.time.count())
      .add("device", text::only_if(shape.device != kNoId, shape.device))
      .add("grid", row.any_grid ? std::nullopt : shape.known(shape.grid))
      .add("block", shape.known(shape.block))
      .add("cluster", shape.known(shape.cluster))
      .add("registers", shape.known(shape.registers))
      .add("static_shared_bytes", text::only_if(has_shared, shape.static_shared))
      .add("dynamic_shared_bytes", text::only_if(has_shared, shape.dynamic_shared))
      .add("local_bytes", shape.known(shape.local))
      .add("stack_bytes", facts.stack_bytes)
      .add("occupancy", occupancy(&Occupancy::theoretical))
      .add("resident_blocks", occupancy(&Occupancy::resident_blocks))
      .add("limited_by", occupancy(&Occupancy::limited_by))
      .add("cubin", facts.cubins.size() == 1 ? std::optional(facts.cubins[0]) : std::nullopt)
      .add("ambiguous", facts.cubins.size() > 1)
      .add("candidate_cubins", facts.cubins)
      .add("source", facts.sources.size() == 1 ? std::optional(facts.sources[0]) : std::nullopt)
      .add("candidate_sources", facts.sources);
  return object;
}

}  // namespace optap::trace
