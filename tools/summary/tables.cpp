#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "formats/base/units.hpp"
#include "tools/summary/range_summary.hpp"
#include "tools/summary/serving_summary.hpp"
#include "tools/summary/text.hpp"

namespace optap::tools {
namespace {

using text::duration;

/// A job with many workers has a peak for each, and the rest are in the JSON.
constexpr std::size_t kMostPeaks = 4;

std::string cell(trace::Time time) {
  return time > trace::Time{} ? duration(time) : "-";
}

std::string rate_cell(const FlopTotal& work) {
  const std::optional<double> rate = work.rate();
  return rate ? text::flop_rate(*rate) : "-";
}

/// Makes the columns for GPU time and FLOP/s. A table has each only if some row fills it.
class SpeedColumns {
 public:
  template <class Row>
  explicit SpeedColumns(const std::vector<Row>& rows)
      : has_gpu_(std::ranges::any_of(rows, [](const Row& row) { return row.gpu > trace::Time{}; })),
        has_rate_(
            std::ranges::any_of(rows, [](const Row& row) { return row.rate().has_value(); })) {}

  [[nodiscard]] std::string heading() const { return cells("GPU", "Rate"); }
  [[nodiscard]] std::string of(const auto& row) const {
    return cells(cell(row.gpu), rate_cell(row));
  }

 private:
  [[nodiscard]] std::string cells(std::string_view gpu, std::string_view rate) const {
    return (has_gpu_ ? fmt::format(" {:>9}", gpu) : "") +
           (has_rate_ ? fmt::format(" {:>13}", rate) : "");
  }

  bool has_gpu_;
  bool has_rate_;
};

void add_parts(TextPage& page, std::string_view where, std::span<const std::string_view> names,
               std::span<const trace::Time> times, const CauseParts* last_part = nullptr) {
  const auto row = [&](const auto&... cells) {
    page.line(fmt::format("{:>10} {:>6}  {}", cells...));
  };
  const trace::Time whole = std::accumulate(times.begin(), times.end(), trace::Time{});
  if (whole == trace::Time{}) return;
  page.line();
  row("Mean step", "Share", where);
  for (std::size_t part = 0; part < names.size(); ++part) {
    std::string name(names[part]);
    std::ranges::replace(name, '_', ' ');
    if (times[part] > trace::Time{}) row(duration(times[part]), share(times[part], whole), name);
  }
  for (std::size_t cause = 0; last_part != nullptr && cause < kCauseParts.size(); ++cause) {
    const trace::Time time = (*last_part)[cause];
    std::string name = fmt::format("  {}", kCauseParts[cause]);
    std::ranges::replace(name, '_', ' ');
    if (time >= whole / 1000 && time > trace::Time{}) row(duration(time), share(time, whole), name);
  }
}

void add_whole_run(TextPage& page, const capture::HistorySum& sum) {
  add_parts(page, "On the host, in the whole run", kHostParts, sum.parts.divided_by(sum.count));
  for (const CausePart cause : trace::kCountedCauses) {
    const trace::Time time = sum.causes.of(cause);
    std::string name(trace::name_of(cause));
    std::ranges::replace(name, '_', ' ');
    if (time <= sum.length / 1000) continue;
    page.line(fmt::format("{:>10} {:>6}    of all those, {}", duration(time / sum.count),
                          share(time, sum.length), name));
  }
}

void add_ops(TextPage& page, const OpRanking& ops) {
  const auto row = [&](const auto&... cells) {
    page.line(fmt::format("{:>10} {:>6} {:>12} {:>9}{}  {}", cells...));
  };
  const SpeedColumns speed(ops.top);
  page.line();
  row("Self time", "Share", "Calls", "Per call", speed.heading(), "Op");
  for (const OpTotal& op : ops.top) {
    row(duration(op.self), share(op.self, ops.all_self), text::grouped(op.calls),
        duration(op.self / op.calls), speed.of(op), shortened(op.name));
  }
}

/// Returns the rate as a share of what the GPU allows, with what limits that.
std::string roof_cell(const ShapeTotal& shape) {
  const std::optional<double> roof = shape.roof();
  const std::optional<double> rate = shape.rate();
  if (!roof || !rate) return "-";
  return fmt::format("{:.0f}% {:<7}", 100 * *rate / *roof,
                     shape.is_bound_by_memory() ? "memory" : "compute");
}

void add_shapes(TextPage& page, const std::vector<ShapeTotal>& shapes) {
  const auto has_any = [&](auto figure) {
    return std::ranges::any_of(shapes,
                               [&](const ShapeTotal& one) { return (one.*figure)().has_value(); });
  };
  const bool has_intensity = has_any(&ShapeTotal::intensity);
  const bool has_roof = has_any(&ShapeTotal::roof);
  const auto row = [&](std::string_view time, std::string_view calls, std::string_view speed,
                       std::string_view intensity, std::string_view roof, std::string_view name) {
    page.line(fmt::format("{:>10} {:>10}{}{}{}  {}", time, calls, speed,
                          has_intensity ? fmt::format(" {:>7}", intensity) : "",
                          has_roof ? fmt::format(" {:>13}", roof) : "", name));
  };
  const SpeedColumns speed(shapes);
  page.line();
  row("Host time", "Calls", speed.heading(), "FLOP/B", "Of its roof", "Op and shapes");
  for (const ShapeTotal& shape : shapes) {
    const std::optional<double> intensity = shape.intensity();
    row(duration(shape.host), text::grouped(shape.calls), speed.of(shape),
        intensity ? findings::amount_text(*intensity) : "-", roof_cell(shape),
        shortened(shape.name + ' ' + shape.inputs, 120));
  }
}

void add_kernels(TextPage& page, const GpuReport& gpu) {
  const auto row = [&](const auto&... cells) {
    page.line(fmt::format("{:>10} {:>6} {:>9} {:>6} {:>4} {:>9}  {:<24}  {}", cells...));
  };
  page.line();
  row("GPU time", "Share", "Launches", "Block", "Regs", "Shared", "Occupancy (limit)", "Kernel");
  for (const trace::KernelRow& kernel : gpu.top_kernels) {
    std::string occupancy = "unknown";
    if (const auto& known = kernel.facts.occupancy) {
      occupancy = fmt::format("{:.0f}%", 100 * known->theoretical);
      if (known->theoretical < 1)
        occupancy += fmt::format(" ({})", fmt::join(known->limited_by, ", "));
    }
    const trace::GpuShape& shape = kernel.shape;
    const std::optional<std::uint64_t> shared = shape.shared_bytes();
    row(duration(kernel.time), share(kernel.time, gpu.all_kernels), text::grouped(kernel.launches),
        shape.known(shape.block) ? fmt::format("{:.0f}", trace::volume(shape.block)) : "?",
        shape.known(shape.registers) ? std::to_string(shape.registers) : "?",
        shared ? text::byte_size(*shared) : "?", occupancy, shortened(kernel.facts.name));
  }
}

template <class Rows, class Name>
void add_costs(TextPage& page, std::string_view title, const Rows& rows,
               Cost Rows::value_type::* member, const Name& name) {
  const bool has_gpu =
      std::ranges::any_of(rows, [&](const auto& row) { return (row.*member).gpu > trace::Time{}; });
  const auto line = [&](const auto& forward, const auto& backward, const auto& gpu,
                        const auto& what) {
    page.line(fmt::format("{:>10} {:>10}{}  {}", forward, backward,
                          has_gpu ? fmt::format(" {:>10}", gpu) : "", what));
  };
  page.line();
  line("Forward", "Backward", "GPU", title);
  for (const auto& row : rows)
    line(cell((row.*member).forward), cell((row.*member).backward), cell((row.*member).gpu),
         name(row));
}

void add_modules(TextPage& page, const std::vector<ModuleCost>& rows) {
  const auto has_path = [](const ModuleCost& row) { return !row.module.path.empty(); };
  const auto first = std::ranges::find_if(rows, has_path);
  const bool several_models = std::ranges::any_of(rows, [&](const ModuleCost& row) {
    return has_path(row) && row.module.model != first->module.model;
  });
  add_costs(page, "Module, with those it calls", rows, &ModuleCost::total,
            [&](const ModuleCost& row) {
              const trace::Module& module = row.module;
              if (!has_path(row)) return shortened(module.label());
              return shortened(fmt::format("{}{} ({})", several_models ? module.model + ": " : "",
                                           module.path, module.class_name));
            });
}

/// Where there is GPU work, that is the time which tells.
void add_groups(TextPage& page, std::string_view title, const std::vector<ModuleGroup>& rows,
                const KindTotals& kinds) {
  const auto name = [](const ModuleGroup& row) {
    const bool is_class = row.name == row.class_name;
    return fmt::format("{} ({}{})", shortened(row.name), row.modules,
                       is_class ? "" : " x " + shortened(row.class_name, 40));
  };
  if (std::ranges::all_of(rows, [](const ModuleGroup& row) { return row.modules < 2; })) return;
  if (kinds.find(trace::StepKind::decode) == nullptr)
    return add_costs(page, title, rows, &ModuleGroup::total, name);
  const bool has_gpu = rows[0].total.gpu > trace::Time{};
  const auto line = [&](const auto&... cells) {
    page.line(fmt::format("{:>10} {:>10} {:>10}  {}", cells...));
  };
  page.line();
  line(has_gpu ? "GPU time" : "Time", "Prefill", "Decode", title);
  for (const ModuleGroup& row : rows) {
    const Cost& cost = row.total;
    line(cell(has_gpu ? cost.gpu : cost.forward + cost.backward),
         cell(has_gpu ? cost.prefill.gpu : cost.prefill.host),
         cell(has_gpu ? cost.decode.gpu : cost.decode.host), name(row));
  }
}

void add_functions(TextPage& page, const std::vector<FunctionTime>& functions) {
  const auto row = [&](const auto&... cells) {
    page.line(fmt::format("{:>10} {:>10}  {}", cells...));
  };
  page.line();
  row("Self time", "Calls", "Python function");
  for (const FunctionTime& one : functions)
    row(duration(one.self), text::grouped(one.calls), line_text(one.function));
}

void add_python(TextPage& page, const std::vector<PythonFunction>& functions) {
  const auto row = [&](const auto&... cells) {
    page.line(fmt::format("{:>10} {:>10}  {}{}", cells...));
  };
  page.line();
  row("On a CPU", "Asleep", "Python outside ops", "");
  for (const PythonFunction& one : functions) {
    std::string where;
    if (one.where == PythonFunction::Where::worker) where = ", in workers";
    if (one.where == PythonFunction::Where::thread)
      where = fmt::format(", on the thread '{}'", shortened(one.thread, 40));
    row(cell(one.running), cell(one.asleep), line_text(one.function), where);
  }
}

std::string cost_text(const Finding& finding) {
  if (finding.bytes_per_step) return text::byte_size(*finding.bytes_per_step) + " a step";
  return fmt::format("{} {} ({:.1f}%)", duration(finding.per_step.value_or(finding.cost.total)),
                     finding.per_step ? "a step" : "in all", 100 * finding.share);
}

void add_peak(TextPage& page, const MemoryPeak& peak, bool with_pid) {
  const auto row = [&](const auto&... cells) {
    page.line(fmt::format("{:>10} {:>6}  {}", cells...));
  };
  page.line();
  row("Held", "Share",
      fmt::format("Line, at the peak of {}{} on {}{}", peak.is_partial ? "at least " : "",
                  text::byte_size(peak.bytes), peak.device,
                  with_pid ? fmt::format(" in process {}", peak.pid) : ""));
  for (const MemoryHolder& one : peak.holders)
    row(text::byte_size(one.bytes), share(one.bytes, peak.bytes), line_text(one.line));
  if (peak.earlier_bytes > 0 || peak.is_partial) {
    row(peak.is_partial ? "unknown" : text::byte_size(peak.earlier_bytes),
        peak.is_partial ? "" : share(peak.earlier_bytes, peak.bytes),
        "(allocated before the trace)");
  }
}

}  // namespace

// The end of a path says the most.
std::string line_text(SourceLine line) {
  constexpr std::size_t kLongestPath = 60;
  constexpr std::string_view kPackages = "-packages/";
  if (const std::size_t at = line.file.rfind(kPackages); at != std::string::npos)
    line.file.erase(0, at + kPackages.size());
  const std::size_t slash = line.file.size() > kLongestPath
                                ? line.file.find('/', line.file.size() - kLongestPath)
                                : std::string::npos;
  if (slash != std::string::npos) line.file.replace(0, slash, "...");
  return shortened(line.text() + (line.code.empty() ? "" : ": " + line.code), 120);
}

void add_findings(TextPage& page, std::span<const Finding> findings, std::string_view heading) {
  constexpr std::string_view kIndent = "   ";
  page.line(fmt::format("{}{}", heading, findings.empty() ? ": none" : ""));
  std::size_t number = 0;
  const auto add_location = [&](std::string_view word, const std::optional<SourceLocation>& where) {
    if (!where) return;
    page.line(fmt::format("{}{} {}", kIndent, word, line_text(where->own)));
    if (where->library) page.line(fmt::format("{}in {}", kIndent, line_text(*where->library)));
  };
  for (const Finding& finding : findings) {
    page.line(fmt::format("{}. {}{}: {}", ++number, finding.title,
                          finding.rank ? fmt::format(" (rank {})", *finding.rank) : "",
                          cost_text(finding)));
    add_location("at", finding.line);
    std::optional<SourceLocation> cause = finding.cause_line;
    if (cause && cause->library && finding.line && cause->own == finding.line->own)
      cause = SourceLocation{*cause->library};
    add_location("because of", cause);
    page.paragraph(kIndent, finding.message + ' ' + finding.advice);
  }
  page.line();
}

void add_tables(TextPage& page, const Analysis& analysis, const std::optional<StepHistory>& history,
                std::size_t top) {
  const SourceReport& by_source = analysis.by_source;
  const Breakdown& breakdown = analysis.breakdown;
  add_kinds(page, analysis.kinds);
  if (history) add_whole_run(page, history->measured);
  if (!breakdown.steps.empty()) {
    add_parts(page, history ? "On the host, in the steps whose ops were read" : "On the host",
              kHostParts, breakdown.mean.host,
              breakdown.other.empty() ? nullptr : &breakdown.mean_other);
  }
  if (breakdown.device)
    add_parts(page, fmt::format("On GPU {}", *breakdown.device), kGpuParts, breakdown.mean.gpu);
  add_ranges(page, std::span(analysis.ranges).first(std::min(analysis.ranges.size(), top)));
  if (!analysis.ops.top.empty()) add_ops(page, analysis.ops);
  if (!analysis.shapes.empty()) add_shapes(page, analysis.shapes);
  if (!analysis.gpu.top_kernels.empty()) add_kernels(page, analysis.gpu);
  if (!by_source.modules.empty()) add_modules(page, by_source.modules);
  add_groups(page, "Class of module, and how many", by_source.classes, analysis.kinds);
  add_groups(page, "Layers", by_source.layers, analysis.kinds);
  const auto line_of = [](const LineCost& row) { return line_text(row.line); };
  if (!by_source.lines.empty()) add_costs(page, "Line", by_source.lines, &LineCost::cost, line_of);
  if (!by_source.library_lines.empty())
    add_costs(page, "Line in a library", by_source.library_lines, &LineCost::cost, line_of);
  if (!analysis.python_functions.empty()) add_python(page, analysis.python_functions);
  if (!by_source.functions.empty()) add_functions(page, by_source.functions);
  const std::vector<MemoryPeak>& peaks = analysis.memory;
  const bool several =
      std::ranges::any_of(peaks, [&](const MemoryPeak& peak) { return peak.pid != peaks[0].pid; });
  for (const MemoryPeak& peak : std::span(peaks).first(std::min(peaks.size(), kMostPeaks)))
    add_peak(page, peak, several);
}

}  // namespace optap::tools
