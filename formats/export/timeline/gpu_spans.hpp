#pragma once

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "formats/base/pointer_cache.hpp"
#include "formats/export/timeline/collectives.hpp"
#include "formats/export/timeline/timeline_writer.hpp"

namespace optap::timeline {

/// Puts the GPU events of one process after another on a timeline, for `TimelineBuilder`.
template <TimelineWriter Writer>
class GpuSpans {
 public:
  explicit GpuSpans(Writer& writer) : writer_(writer) {}

  void start_process(const trace::Process& process) {
    process_ = process;
    device_pids_.clear();
  }

  void add(const trace::GpuActivity& activity) {
    const trace::GpuShape& shape = *activity.shape;
    const Track track = shape.is_call()
                            ? Track{process_.pid, static_cast<std::int32_t>(shape.thread)}
                            : stream_track(activity.device, shape.stream);
    const SharedPart& shared = shapes_.get(activity.shape, [&] {
      return SharedPart{
          writer_.encode_label(kCategories[static_cast<std::size_t>(shape.kind)], activity.name()),
          encode_args(writer_, [&](Args& args) { add_shape_args(args, activity); })};
    });
    if (activity.op != trace::OpId::none) args_.add("External id", activity.op);
    args_.add("correlation", activity.correlation).add_encoded(shared.args);
    add_instance_args(args_, activity);
    if (activity.collective != nullptr) add_collective_args(args_, *activity.collective);

    Span span{shared.label, track, activity.begin, activity.end, args_.take()};
    span.activity = &activity;
    const Anchor call = anchor_of_call(activity.correlation);
    if (shape.is_call()) span.anchor = call;
    if (const auto& launch = activity.launch) {
      span.flow = {"ac2g",        activity.correlation, call, {process_.pid, launch->tid},
                   launch->begin, launch->first};
    }
    writer_.add_span(span);
  }

  void add(const trace::GpuRange& range) {
    args_.add("External id", range.op);
    if (range.inferred) args_.add("inferred", true);
    writer_.add_span({writer_.encode_label("gpu_user_annotation", range.what->name),
                      stream_track(range.device, range.stream), range.begin, range.end,
                      args_.take()});
  }

 private:
  using Args = typename Writer::Args;
  using GpuKind = trace::GpuKind;

  /// This is above any pid that Linux gives out.
  static constexpr std::int64_t kFirstSparePid = 5'000'000;
  static constexpr std::string_view kCategories[wire::kGpuKinds] = {
      "kernel",    "gpu_memcpy", "gpu_memset",   "cuda_sync",
      "cuda_sync", "cuda_event", "cuda_runtime", "cuda_driver"};

  /// Kineto writes -1 for a missing id.
  static std::int64_t signed_id(std::uint32_t id) {
    return id == trace::kNoId ? -1 : std::int64_t{id};
  }

  /// Kineto writes a whole figure as an integer.
  static void add_figure(Args& args, std::string_view name, std::optional<double> figure) {
    if (!figure) return;
    const bool is_whole = *figure == std::floor(*figure) && std::abs(*figure) < 0x1p53;
    is_whole ? args.add(name, static_cast<std::int64_t>(*figure)) : args.add(name, *figure);
  }

  /// Keeps only the digits that Kineto's floats have.
  static double rounded(double figure) {
    return std::stod(fmt::to_string(static_cast<float>(figure)));
  }

  static void add_kernel_args(Args& args, const trace::GpuShape& shape,
                              const trace::KernelFacts& facts) {
    if (shape.known(shape.grid)) args.add("queued", 0).add("grid", shape.grid);
    if (shape.known(shape.block)) args.add("block", shape.block);
    if (shape.known(shape.registers)) args.add("registers per thread", shape.registers);
    if (const auto bytes = shape.shared_bytes()) args.add("shared memory", *bytes);
    if (!shape.imported) args.add("local memory per thread", shape.local);
    if (trace::volume(shape.cluster) > 0) args.add("cluster", shape.cluster);
    if (shape.imported) {
      add_figure(args, "blocks per SM", shape.imported->blocks_per_multiprocessor);
      add_figure(args, "warps per SM", shape.imported->warps_per_multiprocessor);
      add_figure(args, "est. achieved occupancy %", shape.imported->occupancy_percent);
    } else if (const auto& occupancy = facts.occupancy) {
      add_figure(args, "blocks per SM", rounded(occupancy->blocks_per_multiprocessor));
      add_figure(args, "warps per SM", rounded(occupancy->warps_per_multiprocessor));
      args.add("est. achieved occupancy %", std::lround(occupancy->expected * 100))
          .add("theoretical occupancy %", std::lround(occupancy->theoretical * 100))
          .add("occupancy limited by", occupancy->limited_by);
    }
    if (facts.cubins.size() == 1) args.add("cubin", facts.cubins[0]);
    if (facts.cubins.size() > 1) args.add("candidate cubins", facts.cubins);
    if (facts.sources.size() == 1) args.add("kernel_file", facts.sources[0]);
    if (facts.sources.size() > 1) args.add("candidate kernel files", facts.sources);
  }

  static void add_shape_args(Args& args, const trace::GpuActivity& activity) {
    const trace::GpuShape& shape = *activity.shape;
    if (shape.is_call()) {
      if (shape.known(shape.variant)) args.add("cbid", shape.variant);
    } else {
      args.add("device", signed_id(activity.device));
      if (shape.context != trace::kNoId) args.add("context", shape.context);
      args.add("stream", signed_id(shape.stream));
    }
    if (activity.kernel != nullptr) add_kernel_args(args, shape, *activity.kernel);
    if (shape.kind == GpuKind::sync || shape.kind == GpuKind::event_wait)
      args.add("cuda_sync_kind", shape.name);
    if (shape.from_device != trace::kNoId)
      args.add("fromDevice", shape.from_device).add("toDevice", shape.to_device);
    if (shape.graph != 0) args.add("graph id", shape.graph);
  }

  static void add_instance_args(Args& args, const trace::GpuActivity& activity) {
    const GpuKind kind = activity.shape->kind;
    if (kind == GpuKind::copy || kind == GpuKind::memset) {
      if (!activity.shape->known(activity.amount)) return;
      args.add("bytes", activity.amount);
      if (const auto time = (activity.end - activity.begin).count(); time > 0) {
        add_figure(args, "memory bandwidth (GB/s)",
                   static_cast<double>(activity.amount) / static_cast<double>(time));
      }
    } else if (kind == GpuKind::event_wait) {
      const auto& record = activity.awaited;
      args.add("wait_on_stream", record ? signed_id(record->stream) : -1)
          .add("wait_on_cuda_event_record_corr_id",
               record ? static_cast<std::int64_t>(record->correlation) : -1)
          .add("wait_on_cuda_event_id", activity.amount);
    }
    if (activity.shape->graph != 0) args.add("graph node id", activity.graph_node);
    if (const trace::CapturedOp* const captured = activity.captured) {
      args.add("captured op", std::string_view(captured->what->name));
      args.add("captured op id", static_cast<std::uint64_t>(captured->op));
    }
  }

  // Device 0 of two processes need not be one GPU, so only the main process's has the pid 0.
  Track stream_track(std::uint32_t device, std::uint32_t stream) {
    const auto [entry, is_new] = device_pids_.try_emplace(device, signed_id(device));
    std::int64_t& pid = entry->second;
    if (is_new) {
      if (!process_.is_main || pid == process_.pid || device == trace::kNoId)
        pid = kFirstSparePid + spare_pids_++;
      const auto known = std::ranges::find(process_.devices, device, &trace::GpuDevice::id);
      const std::string owner = process_.is_main ? "" : fmt::format(" of process {}", process_.pid);
      writer_.name_process(pid, known != process_.devices.end() ? known->name : process_.program,
                           fmt::format("GPU {}{}", signed_id(device), owner), kFirstSparePid + pid);
    }
    const Track track{pid, signed_id(stream)};
    if (named_.insert(track).second) {
      writer_.name_track(track,
                         stream != trace::kNoId ? fmt::format("stream {}", stream) : "host waits",
                         track.tid);
    }
    return track;
  }

  Writer& writer_;
  Args args_ = writer_.make_args();
  trace::Process process_;
  std::map<std::uint32_t, std::int64_t> device_pids_;
  std::int64_t spare_pids_ = 0;
  std::set<Track> named_;
  trace::PointerCache<trace::GpuShape, SharedPart> shapes_;
};

}  // namespace optap::timeline
