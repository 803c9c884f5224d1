#include "formats/export/timeline/gpu.hpp"

#include <algorithm>
#include <cmath>

#include "formats/base/json_writer.hpp"
#include "formats/export/timeline/collectives.hpp"

namespace optap::kineto {
namespace {

using trace::GpuKind;

/// Above any pid that Linux gives out.
constexpr std::int64_t kFirstSparePid = 5'000'000;

constexpr std::string_view kCategories[wire::kGpuKinds] = {
    "kernel",    "gpu_memcpy", "gpu_memset",   "cuda_sync",
    "cuda_sync", "cuda_event", "cuda_runtime", "cuda_driver"};

/// Kineto writes -1 for an id that there is none of.
std::int64_t signed_id(std::uint32_t id) {
  return id == trace::kNoId ? -1 : std::int64_t{id};
}

void add_imported(text::JsonObject& args, const trace::ImportedFigures& figures) {
  if (const auto blocks = figures.blocks_per_multiprocessor) args.add("blocks per SM", *blocks);
  if (const auto warps = figures.warps_per_multiprocessor) args.add("warps per SM", *warps);
  if (const auto percent = figures.occupancy_percent)
    args.add("est. achieved occupancy %", *percent);
}

void add_kernel(text::JsonObject& args, const trace::GpuShape& shape,
                const trace::KernelFacts& facts) {
  if (shape.known(shape.grid)) args.add("queued", 0).add("grid", shape.grid);
  if (shape.known(shape.block)) args.add("block", shape.block);
  if (shape.known(shape.registers)) args.add("registers per thread", shape.registers);
  if (const auto bytes = shape.shared_bytes()) args.add("shared memory", *bytes);
  if (!shape.imported) args.add("local memory per thread", shape.local);
  if (trace::volume(shape.cluster) > 0) args.add("cluster", shape.cluster);
  if (shape.imported) {
    add_imported(args, *shape.imported);
  } else if (const auto& occupancy = facts.occupancy) {
    args.add("blocks per SM", static_cast<float>(occupancy->blocks_per_multiprocessor))
        .add("warps per SM", static_cast<float>(occupancy->warps_per_multiprocessor))
        .add("est. achieved occupancy %", std::lround(occupancy->expected * 100))
        .add("theoretical occupancy %", std::lround(occupancy->theoretical * 100))
        .add("occupancy limited by", occupancy->limited_by);
  }
  if (facts.cubins.size() == 1) args.add("cubin", facts.cubins[0]);
  if (facts.cubins.size() > 1) args.add("candidate cubins", facts.cubins);
  if (facts.sources.size() == 1) args.add("kernel_file", facts.sources[0]);
  if (facts.sources.size() > 1) args.add("candidate kernel files", facts.sources);
}

void write_own_args(io::TextBuffer& out, const trace::GpuActivity& activity) {
  const GpuKind kind = activity.shape->kind;
  if (kind == GpuKind::copy || kind == GpuKind::memset) {
    if (!activity.shape->known(activity.amount)) return;
    out << R"(,"bytes":)" << activity.amount;
    if (activity.end > activity.begin) {
      out << R"json(,"memory bandwidth (GB/s)":)json"
          << static_cast<double>(activity.amount) /
                 static_cast<double>((activity.end - activity.begin).count());
    }
  } else if (kind == GpuKind::event_wait) {
    const auto& record = activity.awaited;
    out << R"(,"wait_on_stream":)" << (record ? signed_id(record->stream) : -1)
        << R"(,"wait_on_cuda_event_record_corr_id":)"
        << (record ? static_cast<std::int64_t>(record->correlation) : -1)
        << R"(,"wait_on_cuda_event_id":)" << activity.amount;
  }
  if (activity.shape->graph != 0) out << R"(,"graph node id":)" << activity.graph_node;
}

}  // namespace

GpuSpans::ShapeText GpuSpans::text_of(const trace::GpuActivity& activity) {
  const trace::GpuShape& shape = *activity.shape;
  text::JsonObject args;
  if (shape.is_call()) {
    if (shape.known(shape.variant)) args.add("cbid", shape.variant);
  } else {
    args.add("device", signed_id(activity.device));
    if (shape.context != trace::kNoId) args.add("context", shape.context);
    args.add("stream", signed_id(shape.stream));
  }
  if (activity.kernel != nullptr) add_kernel(args, shape, *activity.kernel);
  if (shape.kind == GpuKind::sync || shape.kind == GpuKind::event_wait)
    args.add("cuda_sync_kind", shape.name);
  if (shape.from_device != trace::kNoId)
    args.add("fromDevice", shape.from_device).add("toDevice", shape.to_device);
  if (shape.graph != 0) args.add("graph id", shape.graph);
  return {Label(kCategories[static_cast<std::size_t>(shape.kind)], activity.name()),
          args.members()};
}

void GpuSpans::start_process(const trace::Process& process) {
  process_ = process;
  device_pids_.clear();
}

void GpuSpans::write(const trace::GpuActivity& activity) {
  const trace::GpuShape& shape = *activity.shape;
  const Track track = shape.is_call() ? Track{process_.pid, static_cast<std::int32_t>(shape.thread)}
                                      : stream_track(activity.device, shape.stream);
  const ShapeText& text = texts_.get(activity.shape, [&] { return text_of(activity); });
  io::TextBuffer& out = own_args_;
  if (activity.op != trace::OpId::none) out << R"("External id":)" << activity.op << ",";
  out << R"("correlation":)" << activity.correlation << (text.args.empty() ? "" : ",") << text.args;
  write_own_args(out, activity);
  if (activity.collective != nullptr) write_collective_args(out, *activity.collective);

  Span span{text.label, track, activity.begin, activity.end, out.take()};
  span.activity = &activity;
  const Anchor call = anchor_of_call(activity.correlation);
  if (shape.is_call()) span.anchor = call;
  if (const auto& launch = activity.launch) {
    span.flow = {"ac2g",        activity.correlation, call, {process_.pid, launch->tid},
                 launch->begin, launch->first};
  }
  timeline_.add(span);
}

void GpuSpans::write(const trace::GpuRange& range) {
  const Track track = stream_track(range.device, range.stream);
  own_args_ << R"("External id":)" << range.op << (range.inferred ? R"(,"inferred":true)" : "");
  timeline_.add(
      {{"gpu_user_annotation", range.what->name}, track, range.begin, range.end, own_args_.take()});
}

// Device 0 of two processes need not be one GPU, so only the main process's has the pid 0.
Track GpuSpans::stream_track(std::uint32_t device, std::uint32_t stream) {
  const auto [place, is_new] = device_pids_.try_emplace(device, signed_id(device));
  if (is_new) {
    if (!process_.is_main || place->second == process_.pid || device == trace::kNoId)
      place->second = kFirstSparePid + spare_pids_++;
    const auto known = std::ranges::find(process_.devices, device, &trace::GpuDevice::id);
    timeline_.name_process(
        place->second, known != process_.devices.end() ? known->name : process_.program,
        fmt::format("GPU {}{}", signed_id(device),
                    process_.is_main ? "" : fmt::format(" of process {}", process_.pid)),
        kFirstSparePid + place->second);
  }
  const Track track{place->second, signed_id(stream)};
  if (named_.insert(track).second)
    timeline_.name_track(
        track, stream != trace::kNoId ? fmt::format("stream {}", stream) : "host waits", track.tid);
  return track;
}

}  // namespace optap::kineto
