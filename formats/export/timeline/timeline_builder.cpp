#include "formats/export/timeline/timeline_builder.hpp"

#include <algorithm>
#include <map>

#include "formats/base/pointer_cache.hpp"
#include "formats/export/kineto/chrome_json_writer.hpp"
#include "formats/export/timeline/collectives.hpp"
#include "formats/export/timeline/gpu.hpp"
#include "formats/export/timeline/inputs.hpp"
#include "formats/export/timeline/stack_args.hpp"

namespace optap::kineto {
namespace {

namespace fs = std::filesystem;
using trace::Time;

fs::path trace_in(const fs::path& folder, std::uint32_t rank, bool gzip) {
  return folder / io::json_name(trace::rank_stem(rank) + ".pt.trace", gzip);
}

struct CallText {
  explicit CallText(const trace::Call& call)
      : label(call.scope == trace::Scope::user ? "user_annotation" : "cpu_op", call.op->name) {
    add_inputs(inputs, call.inputs);
  }

  Label label;
  text::ValueTemplate inputs;
};

class Writer final : public trace::Ignoring<trace::TrackEvent, trace::Resource, trace::ProcessEnd> {
 public:
  /// `replaced` is a file to remove once the timeline is whole.
  explicit Writer(std::unique_ptr<TimelineSink> timeline, fs::path replaced = {})
      : timeline_(std::move(timeline)), replaced_(std::move(replaced)) {}

  void on_process(const trace::Process& process) override {
    pid_ = process.pid;
    lanes_.clear();
    timeline_->name_process(pid_, process.program, "CPU", processes_++);
    gpu_.start_process(process);
    origins_.start_process(process);
  }

  void on_thread(const trace::Thread& thread) override {
    timeline_->name_thread({pid_, thread.tid}, thread);
  }

  void on_op(const trace::Op& op) override {
    const Track track{pid_, op.overlaps ? lane_for(op) : op.thread.tid};
    const CallText& call = calls_.get(op.call, [&] { return CallText(*op.call); });
    io::TextBuffer& out = args_;
    out << R"("External id":)" << op.id << R"(,"Record function id":)" << op.id << R"(,"Ev Idx":)"
        << spans_++;
    if (op.node_sequence >= 0) {
      out << R"(,"Sequence number":)" << op.node_sequence << R"(,"Fwd thread id":)"
          << op.node_thread;
    }
    call.inputs.write(out, op.inputs);
    if (op.replay != nullptr && !op.replay->backend.empty()) {
      out << R"(,"kernel_backend":")" << op.replay->backend << "\"";
      if (op.replay->file != nullptr) out << R"(,"kernel_file":")" << op.replay->file->name << "\"";
    }
    write_collective_args(out, op);
    out << origins_.args_of(op.cause);
    if (op.inferred) out << R"(,"inferred":true)";
    if (op.unfinished) out << R"(,"unfinished":true)";
    if (op.straddles != trace::Straddles::none)
      out << R"(,"straddles":")" << trace::name_of(op.straddles) << "\"";
    if (&op.end_thread != &op.thread) out << R"(,"End thread id":)" << op.end_thread.tid;

    Span span{call.label, track, op.begin, op.end, out.take(), anchor_of(op.id)};
    if (const auto* const forward = op.forward) {
      span.flow = {"fwdbwd",
                   static_cast<std::uint64_t>(op.id),
                   anchor_of(forward->id),
                   {pid_, forward->thread->tid},
                   forward->begin};
    }
    timeline_->add(span);
  }

  void on_gap(const trace::Gap& gap) override {
    const std::uint64_t ops = gap.dropped[wire::Dropped::op];
    args_ << R"("dropped ops":)" << ops << R"(,"dropped GPU records":)"
          << gap.dropped[wire::Dropped::gpu_record] << R"(,"depth":)" << gap.depth
          << R"(,"length us":)" << Microseconds{gap.end - gap.begin} << R"(,"stalled us":)"
          << Microseconds{gap.stalled};
    timeline_->add_instant({"optap", ops > 0 ? "ops dropped" : "ring full"}, {pid_, gap.thread.tid},
                           gap.begin, args_.take());
  }

  void on_frame_span(const trace::FrameSpan& span) override { origins_.write(span); }
  void on_allocation(const trace::Allocation& allocation) override { origins_.write(allocation); }
  void on_gpu_activity(const trace::GpuActivity& activity) override { gpu_.write(activity); }
  void on_gpu_range(const trace::GpuRange& range) override { gpu_.write(range); }

  void on_run_end() override {
    timeline_->commit();
    if (!replaced_.empty()) fs::remove(replaced_);
  }

 private:
  std::int64_t lane_for(const trace::Op& op) {
    std::vector<Time>& free_from = lanes_[op.thread.tid];
    const auto found = std::ranges::find_if(free_from, [&](Time time) { return time <= op.begin; });
    const auto lane = std::min(static_cast<std::size_t>(found - free_from.begin()), kCallsLane - 2);
    const std::int64_t tid = lane_tid(op.thread.tid, lane + 1);
    if (lane == free_from.size()) {
      free_from.emplace_back();
      timeline_->name_thread({pid_, tid}, op.thread, " overlapping");
    }
    free_from[lane] = op.end;
    return tid;
  }

  std::unique_ptr<TimelineSink> timeline_;
  fs::path replaced_;
  io::TextBuffer args_;
  GpuSpans gpu_{*timeline_};
  StackArgs origins_{*timeline_};
  std::int32_t pid_ = 0;
  std::int64_t processes_ = 0;
  std::uint64_t spans_ = 0;
  std::map<std::int32_t, std::vector<Time>> lanes_;
  trace::PointerCache<trace::Call, CallText> calls_;
};

}  // namespace

std::unique_ptr<trace::EventSink> make_writer(const trace::Run& run, const fs::path& folder,
                                              bool gzip) {
  io::make_folders(folder);
  return std::make_unique<Writer>(
      std::make_unique<EventFile>(run, trace_in(folder, run.rank, gzip)),
      trace_in(folder, run.rank, !gzip));
}

std::unique_ptr<trace::EventSink> draw_on(std::unique_ptr<TimelineSink> timeline) {
  return std::make_unique<Writer>(std::move(timeline));
}

std::vector<fs::path> existing_files(const fs::path& folder, std::uint32_t rank) {
  std::vector<fs::path> files;
  for (const bool gzip : {false, true})
    std::ranges::move(io::if_present(trace_in(folder, rank, gzip)), std::back_inserter(files));
  return files;
}

}  // namespace optap::kineto
