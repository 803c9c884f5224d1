#include <fmt/format.h>

#include "collector/assemble/export.hpp"
#include "collector/assemble/problems.hpp"
#include "tools/commands.hpp"
#include "tools/console.hpp"

namespace optap::tools {

int convert(const ConvertOptions& options) {
  const capture::RunFiles files =
      capture::open_run(options.input.capture, options.input.run, options.input.window);
  // Readers of a Kineto folder take every JSON file in it, so two formats get a folder each.
  std::vector<collector::ExportTarget> targets;
  targets.reserve(options.formats.size());
  for (const std::string& format : options.formats) {
    targets.push_back(
        {format, options.formats.size() > 1 ? options.output / format : options.output});
  }
  if (!options.force) collector::refuse_to_overwrite(targets);

  Progress progress("converting", files.bytes);
  const collector::RunSurvey survey =
      collector::survey_run(files, options.input.step_marker, progress.first_pass());
  collector::export_run(files, survey, targets,
                        {.steps = options.steps, .progress = progress.second_pass()});

  for (const collector::Problem& problem : collector::find_problems(survey)) say(problem.message);
  for (const collector::ExportTarget& target : targets) {
    say(fmt::format("wrote the {} export to {}", target.format, target.folder.string()));
  }
  return 0;
}

}  // namespace optap::tools
