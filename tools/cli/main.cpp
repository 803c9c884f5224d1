/// This file defines the command line. The subcommands themselves are in commands/.
#include <fmt/format.h>

#include <cstdlib>
#include <exception>
#include <memory>
#include <span>

#include "tools/cli/commands.hpp"
#include "tools/cli/flags.hpp"
#include "tools/tables/tables.hpp"
#include "tools/terminal/console.hpp"
#include "tools/terminal/interruption.hpp"

namespace optap::tools {
namespace {

/// Adds all flags but the folder, which a job without a launcher names in a variable.
void add_run_flags(CLI::App& app, RunOptions& options) {
  collector::CollectorOptions& capture = options.collector;
  const auto window = std::make_shared<WindowOptions>();
  add_window(app, *window);
  CLI::Option* const paused =
      app.add_flag("--paused")
          ->description("Record nothing until `optap trigger` asks for a window");
  CLI::Option* const watch = app.add_flag(
      "--watch", capture.watches, "Stay paused, and record a window when steps slow down or stop");
  app.add_flag(wire::kDynologOption, options.dynolog,
               "Register with dynolog, so that `dyno gputrace` can ask for a window")
      ->disable_flag_override();
  add_keep_last(app, capture.limits);
  for (const char* const name :
       {"--delay", "--duration", "--start-step", "--steps", "--keep-last"}) {
    paused->excludes(name);
    watch->excludes(name);
  }
  app.get_option("--keep-last")->excludes("--duration")->excludes("--steps");
  add_formats(app, options.formats, "Also export to DIR/FORMAT when the job or a window ends");
  add_gzip(app, options.gzip);
  app.add_flag("--force", options.force, "Allow --to to replace an earlier export");
  add_limits(app, capture.limits);
  add_metrics(app, options.metrics);
  app.callback([&options, &capture, window, paused] {
    capture.sources = window->sources_from({});
    apply_torch_switches(options);
    check_gzip(options.gzip, options.formats);
    capture.step_marker = window->step_marker;
    if (window->when != control::When{} || capture.limits.keep_last) options.when = window->when;
    capture.has_windows = options.when || *paused || capture.watches || options.dynolog;
    // Whoever names one stretch of the job wants only that.
    capture.keeps_history = !options.when || capture.limits.keep_last || !options.metrics.empty();
    capture.reports_calls = capture.watches || !options.metrics.empty();
  });
}

CLI::App* add_run(CLI::App& app, RunOptions& options) {
  options.collector.capture = kDefaultCapture;
  CLI::App* const run =
      app.add_subcommand("run", "Run a command and trace its PyTorch ops and GPU work");
  add_capture(*run, [&options](const std::string& folder) { options.collector.capture = folder; });
  add_run_flags(*run, options);
  run->footer("Put the job's command after the options: optap run -o cap -- python train.py");
  run->parse_complete_callback([&options] {
    if (options.collector.command.empty())
      throw CLI::ValidationError("name the job: optap run -- python train.py");
  });
  return run;
}

CLI::Option* add_job(CLI::App& app, std::string& job) {
  return app.add_option("job", job, "The job's capture folder, or the pid of any of its processes")
      ->check(not_empty())
      ->type_name("");
}

CLI::App* add_trigger(CLI::App& app, TriggerOptions& options) {
  CLI::App* const trigger =
      app.add_subcommand("trigger",
                         "Record a few steps or seconds (a window) of a job that optap started, or "
                         "save what its --keep-last holds");
  const CLI::Option* const all = trigger->add_flag("--all")
                                     ->description("Trigger all of your jobs on this machine")
                                     ->excludes(add_job(*trigger, options.job));
  add_window(*trigger, options.window);
  add_config(*trigger, options.window);
  trigger->footer("Without --duration or --steps, the window lasts a second.");
  trigger->callback([&options, all] {
    if (options.job.empty() && !*all)
      throw CLI::ValidationError("name the job: a capture, a pid, or --all");
  });
  return trigger;
}

CLI::App* add_attach(CLI::App& app, AttachOptions& options) {
  CLI::App* const attach = app.add_subcommand(
      "attach", "Record a few steps or seconds of a process that was started without optap");
  attach->add_option("pid", options.pid, "The process to attach to")
      ->required()
      ->check(CLI::Range(1, INT32_MAX).description(""))
      ->type_name("");
  add_capture(*attach, [&options](const std::string& folder) { options.capture = folder; });
  attach->add_flag("--children", options.children,
                   "Also trace its descendants, including those that start later");
  add_window(*attach, options.window);
  add_config(*attach, options.window);
  add_limits(*attach, options.limits);
  attach->footer("Without --duration or --steps, the window lasts a second.");
  return attach;
}

CLI::App* add_record(CLI::App& app, AttachOptions& options) {
  CLI::App* const record = app.add_subcommand("record")->group("");
  add_capture(*record, [&options](const std::string& folder) { options.capture = folder; });
  add_sources(*record, options.window);
  add_window_marker(*record, options.window);
  add_limits(*record, options.limits);
  return record;
}

CLI::App* add_ps(CLI::App& app, PsOptions& options) {
  CLI::App* const ps =
      app.add_subcommand("ps", "List traced processes, and the op that each thread is in");
  add_job(*ps, options.job);
  ps->add_flag("--json", options.json, "Print JSON, for scripts");
  return ps;
}

CLI::App* add_top(CLI::App& app, TopOptions& options) {
  CLI::App* const top =
      app.add_subcommand("top", "Show the step times and the first finding of jobs as they run");
  add_job(*top, options.job);
  top->add_flag("--json", options.json, "Print JSON once, for scripts");
  return top;
}

CLI::App* add_convert(CLI::App& app, ConvertOptions& options) {
  CLI::App* const convert = app.add_subcommand("convert", "Export a capture for other tools");
  add_formats(*convert, options.formats, "The formats to write:")->required();
  convert->add_option("-o,--output", options.output, "The folder to write the export to")
      ->required()
      ->check(not_empty())
      ->type_name("DIR");
  convert->add_flag("--force", options.force, "Replace an earlier export");
  add_gzip(*convert, options.gzip);
  convert->add_option("--tables", options.tables, "Write only these tables as Parquet, and `runs`")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::IsMember(table_names()).description(""))
      ->type_name("TABLE,...");
  convert->add_flag("--quiet", options.quiet, "Print only warnings and errors");
  add_input(*convert, options.input);
  convert->callback([&options] {
    check_gzip(options.gzip, options.formats);
    const auto is_dataset = [](const std::string& name) { return format_named(name).is_dataset; };
    if (!options.tables.empty() && std::ranges::none_of(options.formats, is_dataset))
      throw CLI::ValidationError("--tables", "it needs --to " + formats_where(&Format::is_dataset));
    options.input.with_history = std::ranges::all_of(options.formats, is_dataset);
  });
  return convert;
}

CLI::App* add_query(CLI::App& app, QueryOptions& options) {
  CLI::App* const query = app.add_subcommand("query", "Run SQL on the tables of captures");
  query
      ->add_option("capture", options.words.emplace_back(),
                   "Captures, other tools' traces or Parquet exports, and then the SQL")
      ->required()
      ->type_name("");
  query->allow_extras();  // As a list, the parser would unpack a word such as "[a,b]".
  query->add_option("--example", options.example, "Run this example query instead")
      ->check(not_empty())
      ->type_name("NAME");
  CLI::Option* const json =
      query->add_flag("--json", options.json, "Print an array of row objects");
  query->add_flag("--csv", options.csv, "Print CSV")->excludes(json);
  // They are only checked here, and `convert` gets them as they were given.
  const auto input = std::make_shared<InputOptions>();
  const std::size_t own = query->get_options().size();
  add_selection(*query, *input);
  query->footer(
      "Without SQL it lists the tables and the examples. To count a capture's ops:\n"
      "optap query cap \"SELECT count(*) FROM ops\"");
  query->callback([&options, query, input, own] {
    for (const std::string& word : query->remaining()) {
      if (word == "--") continue;
      if (word.starts_with('-') && word.find_first_of(" \n") == std::string::npos)
        throw CLI::ExtrasError({word});
      options.words.push_back(word);
    }
    const std::vector<CLI::Option*> all = query->get_options();
    for (const CLI::Option* const option : std::span(all).subspan(own)) {
      if (*option) options.selection.push_back(option->get_name() + '=' + option->results().back());
    }
  });
  return query;
}

void add_table_flags(CLI::App& app, std::size_t& top, bool& json) {
  app.add_option("--top", top, "How many rows each table has (default: 15)")
      ->check(CLI::Range(0, 1'000'000).description(""))
      ->type_name("N");
  app.add_flag("--json", json, "Print JSON, for scripts");
}

CLI::App* add_summary(CLI::App& app, SummaryOptions& options) {
  CLI::App* const summary = app.add_subcommand(
      "summary", "Show what makes the steps slow, and whether the capture lacks anything");
  add_table_flags(*summary, options.top, options.json);
  add_input(*summary, options.input);
  options.input.with_history = true;
  return summary;
}

CLI::App* add_report(CLI::App& app, ReportOptions& options) {
  CLI::App* const report =
      app.add_subcommand("report", "Write findings, charts and tables as one HTML file");
  report->add_option("-o,--output", options.output, "The file to write")
      ->required()
      ->check(not_empty())
      ->type_name("FILE.html");
  report->add_flag("--force", options.force, "Replace the file if it exists");
  report->add_flag("--quiet", options.quiet, "Print only errors");
  add_input(*report, options.input);
  options.input.with_history = true;
  return report;
}

CLI::App* add_diff(CLI::App& app, DiffOptions& options) {
  CLI::App* const diff =
      app.add_subcommand("diff", "Show what got slower or faster between two runs");
  diff->add_option("before", options.before,
                   "A capture, one of its runs or windows, or a torch.profiler trace")
      ->required()
      ->type_name("");
  diff->add_option("after", options.after, "The one to compare with it, of any of those kinds")
      ->required()
      ->type_name("");
  add_diff_flags(*diff, options);
  add_table_flags(*diff, options.top, options.json);
  return diff;
}

/// Counts the words of `optap run ...` that come before "--" or the job's command.
std::size_t count_optap_arguments(const CLI::App& run, std::span<char*> words) {
  std::size_t count = 2;
  while (count < words.size() && words[count][0] == '-' && std::string_view(words[count]) != "--") {
    const CLI::Option* const option = run.get_option_no_throw(words[count]);
    const bool value_follows = option != nullptr && option->get_items_expected_min() > 0 &&
                               count + 1 < words.size() &&
                               std::string_view(words[count + 1]) != "--";
    count += value_follows ? 2 : 1;
  }
  return count;
}

/// A job without a launcher has its command line in the environment.
int collect_from_environment() {
  const char* const capture = std::getenv(wire::kOutputVariable);
  const char* const flags = std::getenv(wire::kOptionsVariable);
  RunOptions options{.collector = {.capture = capture != nullptr ? capture : ""}};
  CLI::App app;
  app.set_help_flag();
  add_run_flags(app, options);
  try {
    app.parse(flags != nullptr ? std::string(flags) : std::string());
  } catch (const CLI::ParseError& error) {
    say(fmt::format("{}: {}; the job runs untraced", wire::kOptionsVariable, error.what()));
    return 2;
  }
  return collect(std::move(options));
}

int dispatch(std::span<char*> words) {
  if (words.size() == 2 && std::string_view(words[1]) == "collect")
    return collect_from_environment();
  if (words.size() == 3 && std::string_view(words[1]) == "list-ranks") return list_ranks(words[2]);
  CLI::App app("optap traces unmodified PyTorch and CUDA jobs.", "optap");
  app.require_subcommand(0, 1);
  app.set_version_flag("--version", "optap " OPTAP_VERSION);
  RunOptions run_options;
  TriggerOptions trigger_options;
  AttachOptions attach_options;
  PsOptions ps_options;
  TopOptions top_options;
  ConvertOptions convert_options;
  QueryOptions query_options;
  SummaryOptions summary_options;
  DiffOptions diff_options;
  ReportOptions report_options;
  const CLI::App* const run_command = add_run(app, run_options);
  const CLI::App* const trigger_command = add_trigger(app, trigger_options);
  const CLI::App* const attach_command = add_attach(app, attach_options);
  const CLI::App* const record_command = add_record(app, attach_options);
  const CLI::App* const ps_command = add_ps(app, ps_options);
  const CLI::App* const top_command = add_top(app, top_options);
  const CLI::App* const convert_command = add_convert(app, convert_options);
  const CLI::App* const summary_command = add_summary(app, summary_options);
  const CLI::App* const report_command = add_report(app, report_options);
  const CLI::App* const diff_command = add_diff(app, diff_options);
  const CLI::App* const query_command = add_query(app, query_options);
  const CLI::App* const doctor_command =
      app.add_subcommand("doctor",
                         "Check what optap can trace on this machine, and how to fix the rest")
          ->footer("To try a short job of your own: optap doctor -- python train.py");

  // The job's words never go through the parser, which would unpack some, such as "[a,b]".
  for (const CLI::App* const command : {run_command, doctor_command}) {
    if (words.size() < 2 || command->get_name() != words[1]) continue;
    const std::size_t own = count_optap_arguments(*command, words);
    const bool divided = own < words.size() && std::string_view(words[own]) == "--";
    const std::span<char*> job = words.subspan(own + (divided ? 1 : 0));
    run_options.collector.command.assign(job.begin(), job.end());
    words = words.first(own);
  }

  try {
    app.parse(static_cast<int>(words.size()), words.data());
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    const std::vector<CLI::App*> chosen = app.get_subcommands();
    say(fmt::format("{} (see optap {}--help)", error.what(),
                    chosen.empty() ? "" : chosen[0]->get_name() + ' '));
    return 2;
  }
  if (*run_command) return run(run_options);
  if (*trigger_command) return trigger(trigger_options);
  if (*attach_command) return attach(attach_options);
  if (*record_command) return record(attach_options);
  if (*query_command) return query(query_options);
  if (*ps_command) return ps(ps_options);
  if (*top_command) return top(top_options);
  if (*convert_command) return run_interruptibly([&] { return convert(convert_options); });
  if (*summary_command) return run_interruptibly([&] { return summary(summary_options); });
  if (*report_command) return run_interruptibly([&] { return write_report(report_options); });
  if (*diff_command) return run_interruptibly([&] { return diff(diff_options); });
  if (*doctor_command) return doctor(run_options.collector.command);
  fmt::print(stderr, "{}", app.help());
  return 2;
}

/// Its message reaches the user through whatever code passes an exception on.
struct OutOfMemory : std::bad_alloc {
  [[nodiscard]] const char* what() const noexcept override {
    return "out of memory; raise the limit (ulimit -v), or use a larger machine";
  }
};

}  // namespace
}  // namespace optap::tools

int main(int argc, char** argv) {
  std::set_new_handler([] { throw optap::tools::OutOfMemory(); });
  try {
    return optap::tools::dispatch({argv, static_cast<std::size_t>(argc)});
  } catch (const std::exception& error) {
    optap::tools::say(error.what());
    return 1;
  }
}
