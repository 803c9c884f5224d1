#include "formats/kineto/writer.hpp"

#include <algorithm>
#include <map>

#include "formats/kineto/collectives.hpp"
#include "formats/kineto/event_file.hpp"
#include "formats/kineto/gpu.hpp"
#include "formats/kineto/inputs.hpp"
#include "formats/kineto/origins.hpp"
#include "formats/trace/memo.hpp"

namespace optap::kineto {
namespace {

namespace fs = std::filesystem;
using trace::Time;

fs::path trace_in(const fs::path& folder, std::uint32_t rank) {
  return folder / (trace::rank_stem(rank) + ".pt.trace.json");
}

struct CallText {
  explicit CallText(const trace::Call& call)
      : opening(span_opening(call.scope == trace::Scope::user ? "user_annotation" : "cpu_op",
                             call.op->name)) {
    add_inputs(inputs, call.inputs);
  }

  std::string opening;
  text::Pattern inputs;
};

class Writer final : public trace::EventSink {
 public:
  Writer(const trace::Run& run, const fs::path& folder) : file_(run, trace_in(folder, run.rank)) {}

  void on_process(const trace::Process& process) override {
    pid_ = process.pid;
    lanes_.clear();
    file_.name_process(pid_, process.program, "CPU", processes_++);
    gpu_.start_process(process);
    origins_.start_process(process);
  }

  void on_thread(const trace::Thread& thread) override {
    file_.name_thread({pid_, thread.tid}, thread);
  }

  void on_op(const trace::Op& op) override {
    const Track track{pid_, op.overlaps ? lane_for(op) : op.thread.tid};
    const CallText& call = calls_.get(op.call, [&] { return CallText(*op.call); });
    io::TextOutput& out = file_.span(call.opening, track, op.begin, op.end);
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
    if (op.collective != nullptr) write_collective_args(out, *op.collective);
    out << origins_.args_of(op.cause);
    if (op.inferred) out << R"(,"inferred":true)";
    if (op.unfinished) out << R"(,"unfinished":true)";
    if (op.straddles != trace::Straddles::none)
      out << R"(,"straddles":")" << trace::name_of(op.straddles) << "\"";
    if (&op.end_thread != &op.thread) out << R"(,"End thread id":)" << op.end_thread.tid;
    out << "}}";

    if (op.forward) {
      const auto id = static_cast<std::uint64_t>(op.id);
      file_.flow_start("fwdbwd", id, {pid_, op.forward->thread->tid}, op.forward->begin);
      file_.flow_end("fwdbwd", id, track, op.begin);
    }
  }

  void on_gap(const trace::Gap& gap) override {
    const std::uint64_t ops = gap.dropped[wire::Dropped::op];
    file_.event(ops > 0 ? R"({"ph":"i","s":"t","cat":"optap","name":"ops dropped")"
                        : R"({"ph":"i","s":"t","cat":"optap","name":"ring full")",
                {pid_, gap.thread.tid}, gap.begin)
        << R"(,"args":{"dropped ops":)" << ops << R"(,"dropped GPU records":)"
        << gap.dropped[wire::Dropped::gpu_record] << R"(,"depth":)" << gap.depth
        << R"(,"length us":)" << Microseconds{gap.end - gap.begin} << R"(,"stalled us":)"
        << Microseconds{gap.stalled} << "}}";
  }

  void on_frame_span(const trace::FrameSpan& span) override { origins_.write(span); }
  void on_allocation(const trace::Allocation& allocation) override { origins_.write(allocation); }
  void on_gpu_activity(const trace::GpuActivity& activity) override { gpu_.write(activity); }
  void on_gpu_range(const trace::GpuRange& range) override { gpu_.write(range); }
  void on_run_end() override { file_.commit(); }

 private:
  std::int64_t lane_for(const trace::Op& op) {
    std::vector<Time>& free_from = lanes_[op.thread.tid];
    const auto found = std::ranges::find_if(free_from, [&](Time time) { return time <= op.begin; });
    const auto lane = std::min(static_cast<std::size_t>(found - free_from.begin()), kCallsLane - 2);
    const std::int64_t tid = lane_tid(op.thread.tid, lane + 1);
    if (lane == free_from.size()) {
      free_from.emplace_back();
      file_.name_thread({pid_, tid}, op.thread, " overlapping");
    }
    free_from[lane] = op.end;
    return tid;
  }

  EventFile file_;
  GpuWriter gpu_{file_};
  OriginWriter origins_{file_};
  std::int32_t pid_ = 0;
  std::int64_t processes_ = 0;
  std::uint64_t spans_ = 0;
  std::map<std::int32_t, std::vector<Time>> lanes_;
  trace::Memo<trace::Call, CallText> calls_;
};

}  // namespace

std::unique_ptr<trace::EventSink> make_writer(const trace::Run& run, const fs::path& folder) {
  io::make_folders(folder);
  return std::make_unique<Writer>(run, folder);
}

std::vector<fs::path> existing_files(const fs::path& folder, std::uint32_t rank) {
  return io::if_present(trace_in(folder, rank));
}

}  // namespace optap::kineto
