#include "tools/analysis/findings/rules.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "formats/base/units.hpp"
#include "tools/analysis/base/top_k.hpp"
#include "tools/terminal/text_page.hpp"

namespace optap::tools {
namespace {

constexpr double kLeastShare = 0.1;
/// For what strikes now and then, and is spread over all steps.
constexpr double kLeastRareShare = 0.05;
constexpr std::chrono::microseconds kLeastCost{100};
constexpr std::size_t kMostNamedSteps = 5;

double ratio(trace::Time part, trace::Time whole) {
  if (whole <= trace::Time{}) return 0;
  return std::min(1.0, static_cast<double>(part.count()) / static_cast<double>(whole.count()));
}

/// "3", "0.25"
std::string amount(double number) {
  return number >= 100 ? text::grouped(static_cast<std::uint64_t>(std::llround(number)))
                       : fmt::format("{:.3g}", number);
}

/// "train.py:12"
std::string place_text(SourceLine line) {
  line.file.erase(0, line.file.rfind('/') + 1);
  return shortened(line.line != 0 ? fmt::format("{}:{}", line.file, line.line) : line.text(), 60);
}

/// Turns evidence into findings. docs/summary.md states the rules.
class Judge {
 public:
  explicit Judge(Evidence& evidence) : evidence_(evidence), steps_(evidence.steps) {
    for (std::size_t step = 0; step < steps_.size(); ++step) {
      if (!steps_.is_warm_up(step)) length_ += evidence.length_of(step);
    }
  }

  std::vector<Finding> findings() {
    judge_loader();
    judge_restarts();
    judge_idleness();
    judge_communication();
    judge_compiler();
    judge_outliers();
    judge_copies();
    judge_occupancy();
    keep_top(findings_, findings_.size(), &Finding::total);
    return std::move(findings_);
  }

 private:
  enum class Cap : std::uint8_t { none, gpu_idle };

  struct Verdict {
    trace::Time total{};
    bool stands = false;
  };

  [[nodiscard]] bool knows_gpu() const {
    return evidence_.gpu && evidence_.gpu_coverage == GpuCoverage::whole;
  }

  /// A fault must stand without its worst step, which may be bad luck.
  [[nodiscard]] Verdict weigh(const CostAttribution& charges, Cap cap = Cap::none) const {
    Verdict verdict;
    trace::Time worst{};
    trace::Time worst_length{};
    for (const auto& [step, charged] : charges.by_step()) {
      trace::Time cost = std::min(charged, evidence_.length_of(step));
      // While the GPU has work, the host's wait costs nothing.
      if (cap == Cap::gpu_idle && knows_gpu())
        cost = std::min(cost, evidence_.gpu_parts_of(step).of(GpuPart::idle));
      verdict.total += cost;
      if (cost > worst && steps_.measured() > 2) {
        worst = cost;
        worst_length = evidence_.length_of(step);
      }
    }
    verdict.stands = ratio(verdict.total - worst, length_ - worst_length) >= kLeastShare &&
                     verdict.total / measured() >= kLeastCost;
    return verdict;
  }

  static trace::Time sum_of(const CostAttribution& charges) {
    trace::Time sum{};
    for (const auto& [step, cost] : charges.by_step()) sum += cost;
    return sum;
  }

  [[nodiscard]] std::int64_t measured() const {
    return static_cast<std::int64_t>(steps_.measured());
  }

  /// "once a step", "12 times"
  [[nodiscard]] std::string how_often(const CostAttribution& charges) const {
    const std::string times =
        amount(static_cast<double>(charges.count()) / static_cast<double>(measured()));
    return (times == "1" ? "once" : times + " times") + (steps_.has_steps() ? " a step" : "");
  }

  void add(Finding finding, trace::Time total, std::optional<SourceLocation> line) {
    finding.total = total;
    if (steps_.has_steps()) finding.per_step = total / measured();
    finding.share = ratio(total, length_);
    finding.line = std::move(line);
    findings_.push_back(std::move(finding));
  }

  /// "train.py:12 and the next at train.py:7". Absent without stacks.
  [[nodiscard]] std::optional<std::string> lines_around(const Pause& pause) const {
    const std::optional<SourceLocation> before =
        SourceLocation::of(evidence_.sources, pause.before);
    const std::optional<SourceLocation> after = SourceLocation::of(evidence_.sources, pause.after);
    if (!before || !after) return std::nullopt;
    const auto text_of = [in_library = before->own == after->own](const SourceLocation& location) {
      return place_text(in_library ? location.library.value_or(location.own) : location.own);
    };
    return fmt::format("{} and the next at {}", text_of(*before), text_of(*after));
  }

  void judge_loader() {
    LoaderTimes& loaders = evidence_.host.loaders();
    const Verdict verdict = weigh(loaders.fetches, Cap::gpu_idle);
    if (!verdict.stands) return;
    const TopContributor top_contributor = loaders.fetches.top_contributor();
    Finding finding{FindingKind::data_loader, "Waiting for the DataLoader"};
    std::string seen = "and loads it itself";
    switch (loaders.cause()) {
      case LoaderTimes::Cause::cheap_loading:
        finding.advice =
            "Workers would save little, since their batches take as long to receive. Load a whole "
            "batch at once, with __getitems__ or by slicing tensors.";
        break;
      case LoaderTimes::Cause::loading:
        finding.advice = "Set num_workers, so that batches load while the job computes.";
        break;
      case LoaderTimes::Cause::slow_workers:
        seen = "and its workers do not have it ready";
        finding.advice = "Raise num_workers, or do less for each sample.";
        break;
      case LoaderTimes::Cause::receiving:
        finding = {FindingKind::batch_transfer, "Receiving batches from the DataLoader"};
        seen = "and spends most of that time not on waiting for it, but on taking it from a worker";
        if (const double tensors = loaders.tensors_received(); tensors > 1)
          seen += fmt::format(", each of its {} tensors apart", amount(tensors));
        finding.advice =
            "More workers do not shorten that. Collate a batch into fewer tensors and Python "
            "objects, or use no workers if loading is cheap.";
        break;
      case LoaderTimes::Cause::unknown:
        seen = "and the trace does not show whether its workers have it ready";
        finding.advice =
            "If they are always busy, add workers or do less for each sample. If not, collate a "
            "batch into fewer tensors and Python objects.";
        break;
    }
    finding.message =
        fmt::format("The job asks for a batch {}, {}. The longest took {}.",
                    how_often(loaders.fetches), seen, text::duration(top_contributor.heaviest));
    add(std::move(finding), verdict.total, top_contributor.line);
  }

  // Workers must start once, however they are kept.
  void judge_restarts() {
    LoaderTimes& loaders = evidence_.host.loaders();
    const trace::Time total = weigh(loaders.restarts, Cap::gpu_idle).total;
    if (loaders.restart_count() < 2 || ratio(total, length_) < kLeastRareShare) return;
    add({FindingKind::worker_startup, "Starting the DataLoader's workers",
         fmt::format("The job starts new workers {}, and waits for their first batch.",
                     text::counted(loaders.restart_count(), "time")),
         "Set persistent_workers=True and keep the DataLoader, or make its epochs longer."},
        total, loaders.restarts.top_contributor().line);
  }

  void judge_idleness() {
    if (!knows_gpu()) return;
    GpuSteps& gpu = evidence_.gpu->steps;
    if (const Verdict verdict = weigh(gpu.after_waits); verdict.stands) {
      const TopContributor top_contributor = gpu.after_waits.top_contributor();
      const bool is_outside_ops =
          top_contributor.line && top_contributor.label == GpuSteps::kOutsideOps;
      add({FindingKind::synchronization, "Host-device synchronisation",
           fmt::format("The host waits for the GPU {}, which then has nothing queued.{}",
                       how_often(gpu.after_waits),
                       is_outside_ops
                           ? fmt::format(" The wait is in no op, and comes after the launch at {}.",
                                         place_text(top_contributor.line->own))
                           : ""),
           "Keep values on the GPU, and call item(), cpu() or synchronize() less often."},
          verdict.total, is_outside_ops ? std::nullopt : top_contributor.line);
    }
    if (const Verdict verdict = weigh(gpu.launch_bound); verdict.stands) {
      add({FindingKind::launch_bound, "Launch-bound stretches",
           fmt::format("Kernels end sooner than the host can launch the next, {}.",
                       how_often(gpu.launch_bound)),
           "Launch fewer and larger kernels: torch.compile, CUDA graphs, a fused optimizer or a "
           "larger batch."},
          verdict.total, gpu.launch_bound.top_contributor().line);
    }
    if (const Verdict verdict = weigh(gpu.other_idle); verdict.stands) {
      const std::optional<std::string> lines = lines_around(gpu.longest_idle);
      add({FindingKind::gpu_idle, "GPU idle",
           fmt::format("GPU {} has nothing to run, for up to {} at a time.{}",
                       evidence_.gpu->device, text::duration(gpu.longest_idle.time),
                       lines ? fmt::format(" That gap lies between a launch at {}.", *lines) : ""),
           "Shorten what the host does between launches, or queue GPU work ahead of it."},
          verdict.total, std::nullopt);
    }
  }

  void judge_communication() {
    CostAttribution* charges = &evidence_.host.communication();
    Verdict verdict = evidence_.lacks_ops ? Verdict{} : weigh(*charges, Cap::gpu_idle);
    bool on_gpu = false;
    if (knows_gpu()) {
      const Verdict of_gpu = weigh(evidence_.gpu->steps.communication);
      on_gpu = of_gpu.stands && (!verdict.stands || of_gpu.total > verdict.total);
      if (on_gpu) {
        charges = &evidence_.gpu->steps.communication;
        verdict = of_gpu;
      }
    }
    if (!verdict.stands) return;
    add({FindingKind::communication, "Communication not hidden by compute",
         fmt::format("Collectives run while {}. That includes waiting for other ranks.",
                     on_gpu ? "the GPU computes nothing" : "no op does"),
         "Start them earlier with async_op=True and wait later, send less, or speed up the "
         "slowest rank."},
        verdict.total, charges->top_contributor().line);
  }

  void judge_compiler() {
    CostAttribution& recompiles = evidence_.compilations.recompiles;
    if (const trace::Time total = sum_of(recompiles); ratio(total, length_) >= kLeastRareShare) {
      add({FindingKind::recompile, "Recompiles",
           fmt::format("torch.compile compiled {}{}, for {} in all.",
                       text::counted(recompiles.count(), "more time"),
                       steps_.has_steps() ? " in " + text::counted(steps_.measured(), "step") : "",
                       text::duration(total)),
           "TORCH_LOGS=recompiles names the guard that failed. Mark sizes that vary as dynamic."},
          total, recompiles.top_contributor().line);
    }
    CostAttribution& breaks = evidence_.compilations.breaks;
    if (breaks.count() == 0) return;
    add({FindingKind::graph_break, "Graph breaks",
         fmt::format(
             "Compiled code leaves its graph for another {}. The cost is that of the further "
             "guards only, and not of the fusion that is lost.",
             how_often(breaks)),
         "TORCH_LOGS=graph_breaks gives the reason for each."},
        sum_of(breaks), breaks.top_contributor().line);
  }

  static std::string in_words(const Outliers::Difference& difference) {
    const std::string extra = text::duration(difference.extra);
    if (difference.op.empty()) return extra + " more outside ops";
    const std::string calls = amount(difference.calls);
    const std::string usual = amount(difference.usual_calls);
    return fmt::format("{} more in {}{}", extra, shortened(difference.op, 60),
                       calls == usual ? "" : fmt::format(" (calls: {}, usually {})", calls, usual));
  }

  void judge_outliers() {
    const Outliers& outliers = evidence_.outliers;
    if (ratio(outliers.excess(), length_) < kLeastRareShare) return;
    Finding finding{FindingKind::outlier_steps, "Outlier steps"};
    std::vector<std::string> names;
    for (const std::size_t index : outliers.slow()) {
      const StepTime& step = evidence_.times.steps[index];
      finding.steps.push_back(step.number);
      if (names.size() < kMostNamedSteps)
        names.push_back(fmt::format("#{} took {}", step.number, text::duration(step.length)));
    }
    if (finding.steps.size() > names.size())
      names.push_back(fmt::format("and {} more are slow", finding.steps.size() - names.size()));
    finding.message = fmt::format("The median step takes {}, but {}.",
                                  text::duration(outliers.median()), fmt::join(names, ", "));

    const std::vector<Outliers::Difference> differences = outliers.differences(evidence_.host);
    std::vector<std::string> parts;
    std::ranges::transform(differences, std::back_inserter(parts), in_words);
    const auto line = differences.empty() ? std::nullopt : differences[0].line;
    if (!parts.empty())
      finding.message += fmt::format(" Such a step spends {}.", fmt::join(parts, "; "));
    finding.advice =
        fmt::format("See the slowest in optap report, or convert it with --to perfetto --steps {}.",
                    finding.steps.front());
    // Many short pauses have no one place.
    const Pause pause = outliers.longest_pause(evidence_.host.stepping_tid());
    if (!differences.empty() && !line && 2 * pause.time >= differences[0].extra) {
      if (const std::optional<std::string> lines = lines_around(pause)) {
        finding.message += fmt::format(" The longest pause, of {}, lies between an op at {}.",
                                       text::duration(pause.time), *lines);
      }
      finding.advice += " Run with --python-calls to see what fills a pause.";
    }
    add(std::move(finding), outliers.excess(), line);
  }

  void judge_copies() {
    const bool on_gpu = evidence_.gpu_copies.count() > 0 &&
                        sum_of(evidence_.gpu_copies) >= sum_of(evidence_.host_copies);
    CostAttribution& charges = on_gpu ? evidence_.gpu_copies : evidence_.host_copies;
    const Verdict verdict = weigh(charges, on_gpu ? Cap::none : Cap::gpu_idle);
    if (!verdict.stands) return;
    add({FindingKind::strided_copies, "Copies caused by non-contiguous strides",
         fmt::format("contiguous(), reshape() or a matrix product copies its input{}, because "
                     "the strides do not suit.",
                     on_gpu ? " on the GPU" : ""),
         "Keep the tensor in the layout that it is used in, or make it contiguous once."},
        verdict.total, charges.top_contributor().line);
  }

  void judge_occupancy() {
    if (!evidence_.gpu) return;
    CostAttribution& charges = evidence_.gpu->low_occupancy;
    const Verdict verdict = weigh(charges);
    if (!verdict.stands) return;
    const TopContributor top_contributor = charges.top_contributor();
    add({FindingKind::low_occupancy, "Low-occupancy kernels",
         top_contributor.label + ". The cost is all the time that such kernels run.",
         "Give the kernel more blocks, or let a block use fewer registers or less shared memory."},
        verdict.total, top_contributor.line);
  }

  Evidence& evidence_;
  const StepIndex& steps_;
  trace::Time length_{};  ///< Of the steps that are judged.
  std::vector<Finding> findings_;
};

template <class Times>
void add_each(Times& sum, const Times& more) {
  std::ranges::transform(sum, more, sum.begin(), std::plus());
}

}  // namespace

Evidence::Evidence(const StepTimes& step_times, const StepIndex& step_index,
                   const trace::SourceMap* source_map)
    : times(step_times),
      steps(step_index),
      sources(source_map),
      host(steps, sources),
      compilations(steps, sources),
      outliers(times, steps, sources),
      host_copies(steps, sources),
      gpu_copies(steps, sources) {}

GpuParts Evidence::gpu_parts_of(std::size_t step) const {
  if (!gpu) return {};
  GpuParts parts = gpu->steps.parts[step];
  const trace::Time busy = std::accumulate(parts.begin(), parts.end(), trace::Time{});
  parts.of(GpuPart::idle) = std::max(trace::Time{}, length_of(step) - busy);
  return parts;
}

Breakdown breakdown_of(const Evidence& evidence) {
  Breakdown breakdown;
  if (!evidence.steps.has_steps()) return breakdown;
  if (evidence.gpu && evidence.gpu_coverage != GpuCoverage::partial)
    breakdown.device = evidence.gpu->device;
  for (std::size_t step = 0; step < evidence.steps.size(); ++step) {
    const StepParts& parts =
        breakdown.steps.emplace_back(evidence.host.parts_of(step, evidence.length_of(step)),
                                     breakdown.device ? evidence.gpu_parts_of(step) : GpuParts{});
    if (evidence.steps.is_warm_up(step)) continue;
    add_each(breakdown.mean.host, parts.host);
    add_each(breakdown.mean.gpu, parts.gpu);
  }
  const auto count = static_cast<std::int64_t>(evidence.steps.measured());
  for (trace::Time& time : breakdown.mean.host) time /= count;
  for (trace::Time& time : breakdown.mean.gpu) time /= count;
  return breakdown;
}

std::vector<Finding> findings_of(Evidence& evidence) {
  return Judge(evidence).findings();
}

}  // namespace optap::tools
