#include "formats/import/kineto/gpu.hpp"

#include <algorithm>

namespace optap::imports {
namespace {

using wire::GpuKind;

wire::Dimensions dimensions_of(const Field& list) {
  wire::Dimensions size{};
  Items items(list);
  for (std::uint32_t& one : size) one = items.next().id(list ? 1 : 0);
  return size;
}

std::optional<double> figure_of(const Field& field) {
  return field ? std::optional(field.real()) : std::nullopt;
}

void read_kernel(const Field& args, trace::GpuShape& shape) {
  const auto [grid, block, cluster, registers, shared, blocks, warps, occupancy] =
      args.pick("grid", "block", "cluster", "registers per thread", "shared memory",
                "blocks per SM", "warps per SM", "est. achieved occupancy %");
  shape.grid = dimensions_of(grid);
  shape.block = dimensions_of(block);
  shape.cluster = dimensions_of(cluster);
  shape.registers = registers.id();
  shape.dynamic_shared = shared.id(wire::kNoId);  // Kineto tells only the sum.
  shape.imported = {figure_of(blocks), figure_of(warps), figure_of(occupancy)};
}

/// Kineto tells with a wait where its event was recorded. A capture has a record for that.
void read_wait(const Field& args, const Event& event, trace::GpuShape& shape,
               wire::GpuInstance& instance, EventSorter& events) {
  const auto [id, stream, correlation] =
      args.pick("wait_on_cuda_event_id", "wait_on_stream", "wait_on_cuda_event_record_corr_id");
  if (!id) return;
  shape.kind = GpuKind::event_wait;
  instance.amount = static_cast<std::uint64_t>(id.integer());
  if (correlation.integer(-1) < 0) return;
  const trace::GpuShape record{
      {.kind = GpuKind::event_record, .context = shape.context, .stream = stream.id(wire::kNoId)}};
  events.add(event, events.write_gpu(record,
                                     {.amount = instance.amount, .correlation = correlation.id()}));
}

}  // namespace

std::optional<GpuKind> gpu_kind_of(std::string_view category) {
  if (category == "cuda_runtime" || category == "Runtime") return GpuKind::runtime_call;
  if (category == "kernel" || category == "Kernel") return GpuKind::kernel;
  if (category == "gpu_memcpy" || category == "Memcpy") return GpuKind::copy;
  if (category == "gpu_memset" || category == "Memset") return GpuKind::memset;
  if (category == "cuda_driver") return GpuKind::driver_call;
  if (category == "cuda_sync") return GpuKind::sync;
  return std::nullopt;
}

bool add_gpu_event(GpuKind kind, std::string_view name, const Field& args, Event event,
                   const Field& pid, EventSorter& events) {
  trace::GpuShape shape{{.kind = kind}, std::string(name), trace::ImportedFigures{}};
  wire::GpuInstance instance;
  if (shape.is_call()) {
    const auto [correlation, callback] = args.pick("correlation", "cbid");
    if (!correlation) return false;
    instance.correlation = correlation.id();
    shape.variant = callback.id();
    shape.thread = static_cast<std::uint32_t>(event.tid);
  } else {
    const auto [correlation, device, context, stream, bytes, graph, node, from, to] =
        args.pick("correlation", "device", "context", "stream", "bytes", "graph id",
                  "graph node id", "fromDevice", "toDevice");
    const bool has_pid = pid && pid.value->is_number();
    shape.device = device.id(has_pid ? pid.id() : wire::kNoId);
    shape.context = context.id(wire::kNoId);
    shape.stream = stream.id(static_cast<std::uint32_t>(event.tid));
    shape.graph = graph.id();
    shape.from_device = from.id(wire::kNoId);
    shape.to_device = to.id(wire::kNoId);
    instance = {.amount = static_cast<std::uint64_t>(bytes.integer()),
                .graph_node = static_cast<std::uint64_t>(node.integer()),
                .correlation = correlation.id()};
    if (kind == GpuKind::kernel) read_kernel(args, shape);
    if (kind == GpuKind::sync) read_wait(args, event, shape, instance, events);
  }
  event.order = instance.correlation;
  events.add(event, events.write_gpu(shape, instance));
  return true;
}

}  // namespace optap::imports
