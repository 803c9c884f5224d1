#include "tools/analysis/totals/op_totals.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "tools/analysis/base/top_k.hpp"

namespace optap::tools {
namespace {

/// A job may put a counter in the names of its ranges, or never repeat a shape. Those past this
/// many share a row.
constexpr std::size_t kMaxNames = 100'000;
constexpr std::size_t kMaxShapes = 50'000;
/// GPU work finds its op unless this many others have ended since.
constexpr std::size_t kMaxLaunchers = 1 << 20;
constexpr std::size_t kListedTensors = 4;

/// Returns nothing for a value that holds no tensor.
std::string tensors_text(const trace::Value& value) {
  if (const auto* const tensor = std::get_if<trace::Tensor>(&value.is)) {
    std::string_view dtype = tensor->dtype;
    if (dtype.starts_with("c10::")) dtype.remove_prefix(5);
    return tensor->sizes ? fmt::format("{}[{}]", dtype, fmt::join(*tensor->sizes, ", "))
                         : fmt::format("{}[?]", dtype);
  }
  const auto* const list = std::get_if<trace::Sequence>(&value.is);
  if (list == nullptr) return {};
  std::vector<std::string> parts;
  for (const trace::Value& element : list->elements) {
    if (std::string text = tensors_text(element); !text.empty()) parts.push_back(std::move(text));
    if (parts.size() > kListedTensors) {
      parts.back() = fmt::format("... of {}", list->elements.size() + list->cut);
      break;
    }
  }
  return parts.empty() ? "" : fmt::format("({})", fmt::join(parts, ", "));
}

void count_timed(FlopTotal::Timed& sum, double flops, trace::Time time) {
  sum.flops += flops;
  sum.time += time;
}

}  // namespace

std::string shapes_text(const trace::Signature& inputs) {
  std::vector<std::string> parts;
  for (const trace::Value& value : inputs.values()) {
    if (std::string text = tensors_text(value); !text.empty()) parts.push_back(std::move(text));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::optional<double> FlopTotal::rate() const {
  const Timed& timed = on_gpu.time > trace::Time{} ? on_gpu : on_host;
  if (timed.time <= trace::Time{}) return std::nullopt;
  return timed.flops / std::chrono::duration<double>(timed.time).count();
}

void FlopTotal::add(const OpWork& work) {
  flops += work.flops;
  bytes += work.bytes;
  if (work.bytes > 0) flops_with_bytes += work.flops;
}

std::optional<double> FlopTotal::intensity() const {
  return bytes > 0 ? std::optional(flops_with_bytes / bytes) : std::nullopt;
}

std::optional<double> ShapeTotal::roof() const {
  const std::optional<double> per_byte = intensity();
  if (!per_byte || peak_flop_rate == 0 || may_skip_work) return std::nullopt;
  return std::min(peak_flop_rate, *per_byte * peak_byte_rate);
}

void OpTotals::on_process(const DevicePeaks* peaks) {
  peaks_ = peaks;
  captured_.clear();
}

// Under vmap or a tensor subclass, the op's own shapes do not show its work.
OpWork OpTotals::work_of(const trace::Op& op, Formula formula, double flops,
                         const OpRows& rows) const {
  OpWork work{flops, flops == flops_of(formula, op) ? bytes_of(formula, op) : 0};
  const trace::Tensor* const operand = main_operand(formula, op.call->inputs);
  if (rows.on_host || peaks_ == nullptr || operand == nullptr) return work;
  rows.shape->peak_flop_rate = peaks_->flop_rate(*operand);
  rows.shape->peak_byte_rate = peaks_->byte_rate();
  rows.shape->may_skip_work |= may_be_causal(formula, op.call->inputs);
  if (rows.shape->peak_flop_rate > 0) work.seconds_at_peak = flops / rows.shape->peak_flop_rate;
  return work;
}

OpTotals::Counted OpTotals::add(const trace::Op& op, const OpClass& op_class) {
  const OpRows rows = rows_of(op, op_class);
  const auto [total, shape, on_host] = rows;
  const std::uint64_t calls = op_class.reenters ? 0 : 1;
  total->calls += calls;
  total->self += op.self;
  const double counted = flops_.add(op, op_class);
  const double flops = shape != nullptr ? counted : 0;
  if (shape != nullptr && !op_class.in_formula) {
    shape->calls += calls;
    shape->host += op_class.formula != Formula::none ? op.end - op.begin : op.self;
  }
  const OpWork work = flops > 0 ? work_of(op, op_class.formula, flops, rows) : OpWork{};
  if (has_gpu_) remember({op.id, op.parent, rows, work, op_class}, op.is_captured);
  if (flops == 0 || op.is_captured) return {total};
  for (FlopTotal* row : std::initializer_list<FlopTotal*>{total, shape}) {
    row->add(work);
    if (on_host) count_timed(row->on_host, flops, op.end - op.begin);
  }
  return {total, work};
}

OpTotals::Counted OpTotals::add(const trace::GpuActivity& work) {
  Launcher* owner = launcher(work.charged_op());
  if (owner == nullptr) return {};
  const trace::Time time = work.end - work.begin;
  OpTotal* const row = owner->rows.op;
  row->gpu += time;
  for (unsigned climbed = 0; owner != nullptr && owner->op_class.in_formula; ++climbed)
    owner = climbed < trace::kMaxNesting ? launcher(owner->parent) : nullptr;
  if (owner == nullptr || owner->rows.shape == nullptr) return {row};
  owner->rows.shape->gpu += time;
  if (owner->work.flops == 0) return {row};

  const bool is_first = !std::exchange(owner->is_timed, true);
  if (is_first && work.captured != nullptr) owner->first_node = work.captured->node;
  const bool is_replay = work.captured != nullptr && work.captured->node == owner->first_node;
  for (FlopTotal* total : std::initializer_list<FlopTotal*>{owner->rows.op, owner->rows.shape}) {
    count_timed(total->on_gpu, is_first || is_replay ? owner->work.flops : 0, time);
    if (is_replay) total->add(owner->work);
  }
  return {row, is_replay ? owner->work : OpWork{}, true};
}

const OpClass* OpTotals::class_of(trace::OpId op) {
  const Launcher* const known = launcher(op);
  return known != nullptr ? &known->op_class : nullptr;
}

OpRows OpTotals::rows_of(const trace::Op& op, const OpClass& op_class) {
  if (op_class.traces) return {&row_named(row_name(*op.call, op_class))};
  if (!op_class.reenters) return by_call_.get(op.call, [&] { return rows_for(*op.call); });
  const trace::Call& call = *op.ancestors[op_class.call_depth].call;
  const OpRows* const known = by_call_.find(&call);
  return known != nullptr ? *known : rows_for(call);
}

OpTotal& OpTotals::row_named(std::string_view name) {
  if (by_name_.size() >= kMaxNames && !by_name_.contains(name)) name = "(other names)";
  if (const auto found = by_name_.find(name); found != by_name_.end()) return found->second;
  const OpTotal fresh{.name = std::string(name), .number = by_name_.size()};
  return by_name_.emplace(name, fresh).first->second;
}

OpRows OpTotals::rows_for(const trace::Call& call) {
  OpRows rows{&row_named(call.op->name)};
  const std::string& name = rows.op->name;
  std::pair key(name, shapes_text(call.inputs));
  if (key.second.empty()) return rows;
  if (by_shape_.size() >= kMaxShapes && !by_shape_.contains(key)) key.second = "(other shapes)";
  rows.shape =
      &by_shape_.try_emplace(key, ShapeTotal{.name = name, .inputs = key.second}).first->second;
  // How long a launch took says nothing of the work's speed.
  const std::optional<std::string> device = first_device(call.inputs);
  rows.on_host = device ? *device == "cpu" : !has_gpu_;
  return rows;
}

void OpTotals::remember(const Launcher& launcher, bool is_captured) {
  if (is_captured) {
    if (captured_.size() == kMaxLaunchers) captured_.clear();
    captured_[launcher.id] = launcher;
    return;
  }
  const std::size_t slot = static_cast<std::size_t>(launcher.id) % kMaxLaunchers;
  if (slot >= launchers_.size()) launchers_.resize(std::bit_ceil(slot + 1));
  launchers_[slot] = launcher;
}

OpTotals::Launcher* OpTotals::launcher(trace::OpId id) {
  const std::size_t slot = static_cast<std::size_t>(id) % kMaxLaunchers;
  const bool is_known =
      id != trace::OpId::none && slot < launchers_.size() && launchers_[slot].id == id;
  if (is_known) return &launchers_[slot];
  const auto found = captured_.find(id);
  return found != captured_.end() ? &found.value() : nullptr;
}

OpRanking OpTotals::ranking(std::size_t count) const {
  OpRanking ranking;
  for (const auto& [name, total] : by_name_) {
    if (total.calls > 0) ranking.top.push_back(total);
    ranking.all_self += total.self;
  }
  keep_top(ranking.top, count, &OpTotal::self);
  return ranking;
}

std::vector<ShapeTotal> OpTotals::shapes(std::size_t count) const {
  std::vector<ShapeTotal> rows;
  for (const auto& [key, row] : by_shape_) {
    if (row.calls > 0) rows.push_back(row);
  }
  keep_top(rows, count, [](const ShapeTotal& row) { return std::max(row.host, row.gpu); });
  return rows;
}

}  // namespace optap::tools
