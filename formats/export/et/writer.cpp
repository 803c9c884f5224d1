#include "formats/export/et/writer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "formats/base/json_writer.hpp"
#include "formats/base/pointer_cache.hpp"
#include "formats/base/text_output.hpp"
#include "formats/export/et/collectives.hpp"
#include "formats/export/et/header.hpp"
#include "formats/export/et/resources.hpp"
#include "formats/export/et/values.hpp"
#include "formats/trace/missing_fields.hpp"

namespace optap::et {
namespace {

namespace fs = std::filesystem;
using trace::OpId;

constexpr std::string_view kWorkers = "workers";

struct RankNames {
  RankNames(std::uint32_t rank, bool gzip)
      : main_file(io::json_name(trace::rank_stem(rank), gzip)),
        resources(resources_of(main_file)),
        worker_prefix(trace::rank_stem(rank) + "-pid-") {}

  std::string main_file;
  std::string resources;
  std::string worker_prefix;
};

/// The text of a node that depends only on its inputs or on its outputs.
struct Part {
  text::ValueTemplate values;
  std::string absent;

  Part(const trace::Signature& signature, std::string_view role) {
    add_values(values, signature);
    trace::describe_absent(signature, role, absent);
  }
};

struct CallText {
  explicit CallText(const trace::Call& call)
      : name(text::json_string(call.op->name)),
        schema(text::json_string(call.op->schema)),
        inputs(call.inputs, "input") {}

  std::string name;
  std::string schema;
  Part inputs;
};

class Writer final : public trace::Ignoring<trace::Gap, trace::FrameSpan, trace::Allocation,
                                            trace::TrackEvent, trace::GpuRange> {
 public:
  Writer(trace::Run run, fs::path folder, bool gzip)
      : run_(std::move(run)), gzip_(gzip), folder_(std::move(folder)) {
    // There are too many of these to remember which are new.
    for (const fs::path& file : existing_files(folder_, run_.rank)) {
      if (file.extension() == ".dat") fs::remove(file);
    }
  }

  void on_process(const trace::Process& process) override {
    process_ = process;
    const fs::path& path = *written_.insert(path_for(process)).first;
    resources_ = resources_of(path);
    has_resources_ = false;
    owes_groups_ = process.is_main && !run_.groups.empty();
    for (const trace::GeneratedFile* file : process.generated) {
      if (const auto text = process.read_content(file->content))
        write_file(*written_.insert(resources() / file->name).first, *text);
    }
    out_ = std::make_unique<io::TextOutput>(path);
    *out_ << R"({"schema":")" << kSchema << R"(","pid":)" << process.pid << R"(,"time":")"
          << local_time(process.begin + run_.unix_offset) << R"(","start_ts":)"
          << milliseconds(process.begin) << R"(,"optap_problems":)"
          << text::json_of(run_.diagnostics) << ",\n\"nodes\":[\n";
  }

  void on_thread(const trace::Thread& thread) override {
    write_root("thread", thread.root, thread);
    *out_ << ",\n";
    if (std::exchange(owes_groups_, false)) write_groups(thread);
  }

  void on_op(const trace::Op& op) override {
    if (op.replay != nullptr && !op.replay->index_inputs.empty())
      index_files_.write(resources(), op, process_.read_content);
    write_node(op, op.id);
    *out_ << ",\n";
  }

  void on_process_end() override {
    write_root("process", OpId::process, {});
    *out_ << "\n],\"finish_ts\":" << milliseconds(process_.end) << "}\n";
    out_->commit();
    out_.reset();
  }

  void on_gpu_activity(const trace::GpuActivity& activity) override {
    kernels_.on_gpu_activity(activity);
  }

  void on_resource(const trace::Resource& resource) override {
    write_file(*written_.insert(folder_ / names_.resources / resource.name).first, resource.bytes);
  }

  void on_run_end() override {
    if (const auto rows = kernels_.rows(); !rows.empty())
      on_resource({kKernelTable, kernel_table_text(rows)});
    // A file from an earlier export would pass for part of this one.
    for (const fs::path& file : existing_files(folder_, run_.rank)) {
      if (!written_.contains(file) && file.extension() != ".dat") fs::remove(file);
    }
    std::error_code not_empty;
    fs::remove(folder_ / RankNames(run_.rank, !gzip_).resources, not_empty);
  }

 private:
  /// The folder of the present process. A worker that needs none gets none.
  const fs::path& resources() {
    if (!std::exchange(has_resources_, true)) io::make_folders(resources_);
    return resources_;
  }

  [[nodiscard]] fs::path path_for(const trace::Process& process) const {
    io::make_folders(folder_ / (process.is_main ? std::string_view(names_.resources) : kWorkers));
    if (process.is_main) return folder_ / names_.main_file;
    const std::string stem = fmt::format("{}{}", names_.worker_prefix, process.pid);
    fs::path path = folder_ / kWorkers / io::json_name(stem, gzip_);
    // A pid comes again after an exec, and in a long job.
    for (int use = 2; written_.contains(path); ++use) {
      path.replace_filename(io::json_name(fmt::format("{}-{}", stem, use), gzip_));
    }
    return path;
  }

  void write_root(std::string_view kind, OpId id, const trace::Thread& thread) {
    write_fixed(trace::bare_range(fmt::format("[pytorch|profiler|execution_trace|{}]", kind)), id,
                OpId::process, thread);
  }

  void write_groups(const trace::Thread& thread) {
    trace::Call call = *trace::bare_range(std::string(kGroupsNode));
    call.inputs = {{{trace::Text{groups_text(run_)}}}, trace::Coverage::complete};
    write_fixed(std::make_shared<trace::Call>(std::move(call)), trace::kGroupsId, thread.root,
                thread);
    *out_ << ",\n";
  }

  /// A node that no op stands behind.
  void write_fixed(const trace::CallPtr& call, OpId id, OpId parent, const trace::Thread& thread) {
    write_node({.id = id,
                .parent = parent,
                .thread = thread,
                .end_thread = thread,
                .call = call,
                .result = trace::no_values(),
                .cause = {}},
               OpId::none);
  }

  void write_replay_attrs(const trace::ReplayFacts* facts) {
    io::TextOutput& out = *out_;
    out << R"(},{"name":"kernel_backend","type":"string","value":")";
    if (facts != nullptr) out << facts->backend;
    out << R"("},{"name":"kernel_file","type":"string","value":")";
    if (facts != nullptr && facts->file != nullptr) out << facts->file->name;
    out << R"("},{"name":"tensor_range","type":"string","value":")";
    if (facts != nullptr) out << tensor_range_text(*facts);
    out << "\"}";
  }

  void write_node(const trace::Op& op, OpId record_function) {
    const CallText& call = calls_.get(op.call, [&] { return CallText(*op.call); });
    const Part& outputs = results_.get(op.result, [&] { return Part(*op.result, "output"); });
    // The format has no value for a scope that is not known.
    const trace::Scope scope =
        op.call->scope == trace::Scope::unknown ? trace::Scope::function : op.call->scope;

    io::TextOutput& out = *out_;
    out << R"({"id":)" << op.id << R"(,"name":)" << call.name << R"(,"ctrl_deps":)" << op.parent
        << R"(,"inputs":)";
    call.inputs.values.write(out, op.inputs);
    out << R"(,"outputs":)";
    outputs.values.write(out, op.outputs);
    out << R"(,"attrs":[{"name":"rf_id","type":"uint64","value":)" << record_function
        << R"(},{"name":"fw_parent","type":"uint64","value":)" << op.forward_parent
        << R"(},{"name":"seq_id","type":"int64","value":)" << op.sequence
        << R"(},{"name":"scope","type":"uint64","value":)" << scope
        << R"(},{"name":"tid","type":"uint64","value":)" << op.thread.torch_thread
        << R"(},{"name":"fw_tid","type":"uint64","value":)" << op.call->forward_thread
        << R"(},{"name":"op_schema","type":"string","value":)" << call.schema;
    write_replay_attrs(op.replay);
    write_collective_attrs(out, op);
    if (op.inferred) out << R"(,{"name":"inferred","type":"bool","value":true})";
    if (op.unfinished) out << R"(,{"name":"unfinished","type":"bool","value":true})";
    if (op.straddles != trace::Straddles::none) {
      out << R"(,{"name":"straddles","type":"string","value":")" << trace::name_of(op.straddles)
          << "\"}";
    }
    if (!call.inputs.absent.empty() || !outputs.absent.empty()) {
      const bool both = !call.inputs.absent.empty() && !outputs.absent.empty();
      out << R"(,{"name":"absent","type":"string","value":")" << call.inputs.absent
          << (both ? "; " : "") << outputs.absent << "\"}";
    }
    out << "]}";
  }

  trace::Run run_;
  bool gzip_;
  RankNames names_{run_.rank, gzip_};
  fs::path folder_;
  trace::Process process_;
  std::unique_ptr<io::TextOutput> out_;
  std::set<fs::path> written_;
  fs::path resources_;
  bool has_resources_ = false;
  bool owes_groups_ = false;
  IndexFiles index_files_;
  trace::KernelTable kernels_;
  trace::PointerCache<trace::Call, CallText> calls_;
  trace::PointerCache<trace::Signature, Part> results_;
};

}  // namespace

std::unique_ptr<trace::EventSink> make_writer(const trace::Run& run, const fs::path& folder,
                                              bool gzip) {
  return std::make_unique<Writer>(run, folder, gzip);
}

std::vector<fs::path> existing_files(const fs::path& folder, std::uint32_t rank) {
  const RankNames names(rank, false);
  const RankNames gzipped(rank, true);
  std::vector<fs::path> files = io::if_present(folder / names.main_file);
  std::ranges::move(io::if_present(folder / gzipped.main_file), std::back_inserter(files));
  std::error_code absent;
  const auto add_resources = [&](const fs::path& resources) {
    for (const fs::path& file : fs::directory_iterator(resources, absent)) {
      if (is_our_resource(file)) files.push_back(file);
    }
  };
  for (const fs::path& file : fs::directory_iterator(folder / kWorkers, absent)) {
    const std::string name = file.filename().string();
    if (!name.starts_with(names.worker_prefix)) continue;
    if (name.ends_with(".json") || name.ends_with(".json.gz")) files.push_back(file);
    if (name.ends_with(kResourcesSuffix)) add_resources(file);
  }
  add_resources(folder / names.resources);
  add_resources(folder / gzipped.resources);
  return files;
}

}  // namespace optap::et
