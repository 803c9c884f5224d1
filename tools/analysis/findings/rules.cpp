#include "tools/analysis/findings/rules.hpp"

#include <algorithm>
#include <cmath>

#include "tools/analysis/base/top_k.hpp"
#include "tools/analysis/findings/batch_transfer.hpp"
#include "tools/analysis/findings/communication.hpp"
#include "tools/analysis/findings/data_loader.hpp"
#include "tools/analysis/findings/gpu_idle.hpp"
#include "tools/analysis/findings/graph_break.hpp"
#include "tools/analysis/findings/launch_bound.hpp"
#include "tools/analysis/findings/low_occupancy.hpp"
#include "tools/analysis/findings/outlier_steps.hpp"
#include "tools/analysis/findings/recompile.hpp"
#include "tools/analysis/findings/strided_copies.hpp"
#include "tools/analysis/findings/synchronization.hpp"
#include "tools/analysis/findings/worker_startup.hpp"
#include "tools/terminal/text_page.hpp"

namespace optap::tools {
namespace findings {
namespace {

struct Rule {
  std::string_view kind;  ///< Scripts rely on it, so it never changes.
  std::string_view title;
  std::optional<Finding> (*find)(const Evidence&);
};

constexpr Rule kRules[] = {
    {"data_loader", "Waiting for the DataLoader", data_loader},
    {"batch_transfer", "Receiving batches from the DataLoader", batch_transfer},
    {"worker_startup", "Starting the DataLoader's workers", worker_startup},
    {"synchronization", "Host-device synchronisation", synchronization},
    {"launch_bound", "Launch-bound stretches", launch_bound},
    {"gpu_idle", "GPU idle", gpu_idle},
    {"communication", "Communication not hidden by compute", communication},
    {"recompile", "Recompiles", recompile},
    {"graph_break", "Graph breaks", graph_break},
    {"outlier_steps", "Outlier steps", outlier_steps},
    {"strided_copies", "Copies caused by non-contiguous strides", strided_copies},
    {"low_occupancy", "Low-occupancy kernels", low_occupancy},
};

constexpr double kLeastShare = 0.1;
constexpr double kLeastRareShare = 0.05;
constexpr std::chrono::microseconds kLeastCost{100};

double ratio(trace::Time part, trace::Time whole) {
  if (whole <= trace::Time{}) return 0;
  return std::min(1.0, static_cast<double>(part.count()) / static_cast<double>(whole.count()));
}

trace::Time per_step(const Evidence& evidence, trace::Time total) {
  return total / static_cast<std::int64_t>(evidence.steps.measured());
}

}  // namespace

// The worst step may be bad luck.
StepCost step_cost(const Evidence& evidence, const CostAttribution& costs, Cap cap) {
  trace::Time total{};
  trace::Time worst{};
  trace::Time worst_length{};
  for (const auto& [step, charged] : costs.by_step()) {
    trace::Time cost = std::min(charged, evidence.length_of(step));
    if (cap == Cap::gpu_idle && evidence.has_all_gpu_work())
      cost = std::min(cost, evidence.gpu_parts_of(step).of(GpuPart::idle));
    total += cost;
    if (cost > worst && evidence.steps.measured() > 2) {
      worst = cost;
      worst_length = evidence.length_of(step);
    }
  }
  return {total, ratio(total - worst, evidence.measured_time() - worst_length) >= kLeastShare &&
                     per_step(evidence, total) >= kLeastCost};
}

bool is_significant_rare_cost(const Evidence& evidence, trace::Time total) {
  return ratio(total, evidence.measured_time()) >= kLeastRareShare;
}

std::string amount_text(double number) {
  return number >= 100 ? text::grouped(static_cast<std::uint64_t>(std::llround(number)))
                       : fmt::format("{:.3g}", number);
}

std::string how_often(const Evidence& evidence, const CostAttribution& costs) {
  const std::string times = amount_text(static_cast<double>(costs.count()) /
                                        static_cast<double>(evidence.steps.measured()));
  return (times == "1" ? "once" : times + " times") + (evidence.steps.has_steps() ? " a step" : "");
}

std::string file_and_line(SourceLine line) {
  line.file.erase(0, line.file.rfind('/') + 1);
  return shortened(line.line != 0 ? fmt::format("{}:{}", line.file, line.line) : line.text(), 60);
}

std::optional<std::string> lines_around(const Evidence& evidence, const Pause& pause) {
  const std::optional<SourceLocation> before = SourceLocation::of(evidence.sources, pause.before);
  const std::optional<SourceLocation> after = SourceLocation::of(evidence.sources, pause.after);
  if (!before || !after) return std::nullopt;
  const auto text_of = [in_library = before->own == after->own](const SourceLocation& location) {
    return file_and_line(in_library ? location.library.value_or(location.own) : location.own);
  };
  return fmt::format("{} and the next at {}", text_of(*before), text_of(*after));
}

}  // namespace findings

std::vector<Finding> findings_of(const Evidence& evidence) {
  std::vector<Finding> all;
  for (const findings::Rule& rule : findings::kRules) {
    std::optional<Finding> finding = rule.find(evidence);
    if (!finding) continue;
    finding->kind = rule.kind;
    finding->title = rule.title;
    if (evidence.steps.has_steps())
      finding->per_step = findings::per_step(evidence, finding->total);
    finding->share = findings::ratio(finding->total, evidence.measured_time());
    all.push_back(std::move(*finding));
  }
  keep_top(all, all.size(), &Finding::total);
  return all;
}

}  // namespace optap::tools
