#include "tools/summary/serving_summary.hpp"

#include <fmt/format.h>

#include "formats/base/units.hpp"

namespace optap::tools {
namespace {

using text::duration;
using trace::StepKind;

std::string amount_cell(std::optional<double> amount) {
  return amount ? findings::amount_text(*amount) : "-";
}

std::string percent_cell(std::optional<double> share) {
  return share ? fmt::format("{:.1f}%", 100 * *share) : "-";
}

std::string latency_text(const Percentiles& lengths) {
  return fmt::format("median {}, p90 {}, p99 {}", duration(lengths.p50), duration(lengths.p90),
                     duration(lengths.p99));
}

void add_token_times(TextPage& page, const KindTotals& kinds) {
  std::string_view title = "Serving";
  if (const StepTotal* const prefill = kinds.find(StepKind::prefill)) {
    page.field(std::exchange(title, ""),
               "time to first token, without queueing: " + latency_text(prefill->lengths));
  }
  if (const StepTotal* const decode = kinds.find(StepKind::decode))
    page.field(std::exchange(title, ""), "time per token: " + latency_text(decode->lengths));
  if (const std::optional<double> rate = kinds.generating.generated_per_second)
    page.field(title, amount_cell(rate) + " tokens a second are generated while steps run");
}

}  // namespace

void add_serving(TextPage& page, const Analysis& analysis) {
  const KindTotals& kinds = analysis.kinds;
  if (analysis.between_steps && *analysis.between_steps > kinds.all.time / 100)
    page.field("",
               duration(*analysis.between_steps) + " of idle time or other work lies between them");
  if (kinds.has_several_decoders) {
    page.field(
        "Serving",
        "several models generate, as in speculative decoding, so a step need not be a token");
  } else {
    add_token_times(page, kinds);
  }
  if (kinds.all.flop_utilization && kinds.all.flop_rate) {
    page.field("MFU",
               fmt::format("{} of the GPU's peak, at {} in products, convolutions and attention",
                           percent_cell(kinds.all.flop_utilization),
                           text::flop_rate(*kinds.all.flop_rate)));
  }
}

void add_kinds(TextPage& page, const KindTotals& kinds) {
  if (kinds.by_kind.empty() ||
      (kinds.by_kind.size() == 1 && kinds.find(StepKind::train) != nullptr))
    return;
  const bool has_peaks = kinds.all.flop_utilization.has_value();
  const auto row = [&](const std::string& utilization, std::string_view kind,
                       const auto&... cells) {
    page.line(fmt::format("{:>10} {:>9} {:>9} {:>9} {:>9} {:>7} {:>7} {:>9}", cells...) +
              (has_peaks ? fmt::format(" {:>6}", utilization) : "") + fmt::format("  {}", kind));
  };
  page.line();
  row("MFU", "Kind of step", "Steps", "Median", "p90", "p99", "Slowest", "Batch", "Tokens",
      "Tokens/s");
  for (const StepTotal& one : kinds.by_kind) {
    row(percent_cell(one.flop_utilization), name_of(one.kind), text::grouped(one.steps),
        duration(one.lengths.p50), duration(one.lengths.p90), duration(one.lengths.p99),
        duration(one.lengths.max), amount_cell(one.mean_batch), amount_cell(one.mean_tokens),
        amount_cell(one.tokens_per_second));
  }
}

text::JsonObject with_percentiles(text::JsonObject object, const Percentiles& lengths) {
  return object.add("p50_ns", lengths.p50)
      .add("p90_ns", lengths.p90)
      .add("p99_ns", lengths.p99)
      .add("max_ns", lengths.max);
}

text::Json kinds_json(const KindTotals& kinds) {
  return text::json_rows(kinds.by_kind, [](const StepTotal& one) {
    return with_percentiles(
               text::JsonObject().add("kind", name_of(one.kind)).add("steps", one.steps),
               one.lengths)
        .add("total_ns", one.time)
        .add("mean_batch", one.mean_batch)
        .add("mean_tokens", one.mean_tokens)
        .add("tokens_per_second", one.tokens_per_second)
        .add("flops_per_second", one.flop_rate)
        .add("mfu", one.flop_utilization);
  });
}

std::optional<text::Json> serving_json(const KindTotals& kinds) {
  if (kinds.generating.steps == 0 || kinds.has_several_decoders) return std::nullopt;
  const auto latency = [&](StepKind kind) -> std::optional<text::Json> {
    const StepTotal* const total = kinds.find(kind);
    if (total == nullptr) return std::nullopt;
    return with_percentiles({}, total->lengths).line();
  };
  return text::JsonObject()
      .add("time_to_first_token", latency(StepKind::prefill))
      .add("time_per_token", latency(StepKind::decode))
      .add("tokens_per_second", kinds.generating.generated_per_second)
      .block();
}

std::optional<text::Json> peaks_json(const DevicePeaks* peaks) {
  if (peaks == nullptr) return std::nullopt;
  const auto rate = [](double tera) { return text::only_if(tera > 0, tera * 1e12); };
  return text::JsonObject()
      .add("float8", rate(peaks->float8))
      .add("float16", rate(peaks->float16))
      .add("float32", rate(peaks->float32))
      .add("float64", rate(peaks->float64))
      .add("bytes_per_second", peaks->byte_rate())
      .line();
}

}  // namespace optap::tools
