#include "tools/analysis/summary_json.hpp"
#include "tools/analysis/summary_text.hpp"
#include "tools/commands.hpp"
#include "tools/console.hpp"

namespace optap::tools {
namespace {

std::string summarize(const SummaryOptions& options) {
  const capture::RunFiles files =
      capture::open_run(options.input.capture, options.input.run, options.input.window);
  Progress progress("reading", files.bytes);
  const collector::RunSurvey survey =
      collector::survey_run(files, options.input.step_marker, progress.first_pass());
  OpTotals ops;
  GpuTotals gpu;
  OriginTotals origins;
  MemoryPeaks memory;
  trace::EventSink* const sinks[] = {&ops, &gpu, &origins, &memory};
  collector::assemble_run(files, survey, {.progress = progress.second_pass()}, sinks);
  const Analysis analysis{ops.ranking(options.top), gpu.report(options.top),
                          origins.report(options.top), memory.report(options.top)};
  return options.json ? summary_json(survey, analysis) : summary_text(survey, analysis);
}

}  // namespace

int summary(const SummaryOptions& options) {
  print(summarize(options));
  return 0;
}

}  // namespace optap::tools
