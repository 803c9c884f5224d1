/// The command line. The subcommands themselves have a file each.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <exception>
#include <span>

#include "collector/assemble/export.hpp"
#include "tools/commands.hpp"
#include "tools/console.hpp"

namespace optap::tools {
namespace {

constexpr std::uint64_t kSmallestCap = 64 << 10;

CLI::Validator not_empty() {
  return {[](const std::string& text) { return text.empty() ? "it must not be empty" : ""; }, ""};
}

/// Reads "500M", "1.5GiB" or "4096", in powers of 1024.
std::uint64_t parse_size(const std::string& option, std::string text) {
  std::ranges::transform(text, text.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  double amount = -1;
  const char* const end = text.data() + text.size();
  std::string_view unit(std::from_chars(text.data(), end, amount).ptr, end);
  if (unit.starts_with(' ')) unit.remove_prefix(1);
  const std::size_t power =
      unit.empty() ? std::string_view::npos : std::string_view("kmgt").find(unit[0]);
  if (power != std::string_view::npos) {
    amount *= static_cast<double>(std::uint64_t{1024} << (10 * power));
    unit.remove_prefix(unit.substr(1) == "ib" ? 2 : 1);
  }
  if ((unit.empty() || unit == "b") && amount >= 0 && amount < 0x1p62) {
    return static_cast<std::uint64_t>(amount);
  }
  throw CLI::ValidationError(option, "give a size such as 500M or 4G");
}

collector::StepRange parse_steps(std::string_view text) {
  const auto number = [](std::string_view digits, std::uint64_t otherwise) {
    const char* const end = digits.data() + digits.size();
    const auto parsed = std::from_chars(digits.data(), end, otherwise);
    if (!digits.empty() && (parsed.ptr != end || parsed.ec != std::errc{})) {
      throw CLI::ValidationError("--steps", "give A:B, for steps A up to but without B");
    }
    return otherwise;
  };
  const std::size_t colon = text.find(':');
  const std::uint64_t first = number(text.substr(0, colon), 0);
  const std::uint64_t end =
      colon == std::string_view::npos ? first + 1 : number(text.substr(colon + 1), UINT64_MAX);
  if (end <= first)
    throw CLI::ValidationError("--steps", "B must be above A, since A:B is without B");
  return {first, end};
}

CLI::Option* add_formats(CLI::App& app, std::vector<std::string>& formats,
                         const std::string& help) {
  const auto take = [&formats](const std::vector<std::string>& given) {
    for (const std::string& format : given) {
      if (std::ranges::find(formats, format) == formats.end()) formats.push_back(format);
    }
  };
  return app.add_option_function<std::vector<std::string>>("--to", take, help)
      ->delimiter(',')
      ->allow_extra_args(false)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->check(CLI::IsMember(collector::export_formats()))
      ->type_name("FORMAT,...");
}

void add_step_marker(CLI::App& app, const std::function<void(const std::string&)>& take) {
  app.add_option_function("--step-marker", take,
                          "The op or range whose end ends a step (default: optimizer steps)")
      ->check(not_empty())
      ->type_name("NAME");
}

void add_input(CLI::App& app, InputOptions& input) {
  app.add_option("capture", input.capture, "The folder that `optap run` wrote")
      ->required()
      ->type_name("");
  app.add_option("--run", input.run, "Which of its runs (default: the newest)")->type_name("ID");
  add_step_marker(app, [&input](const std::string& name) { input.step_marker = name; });
}

void add_sources(CLI::App& app, wire::Sources& sources) {
  app.add_flag_callback(
      "--no-args", [&sources] { sources.arguments = false; }, "Record no inputs or outputs");
  app.add_option_function<std::string>(
         "--stacks",
         [&sources](const std::string& which) {
           sources.python_stacks = which == "python" || which == "all";
           sources.native_stacks = which == "native" || which == "all";
         },
         "The stacks that each op gets (default: python)")
      ->check(CLI::IsMember({"python", "native", "all", "none"}))
      ->type_name("KIND");
  app.add_flag("--python-calls", sources.python_calls, "Also time every Python and C call");
  app.add_flag("--memory", sources.memory, "Also record allocations and frees");
  app.add_option_function<std::string>(
         "--index-data",
         [&sources](const std::string& ops) {
           if (ops.size() > wire::kMaxIndexOpsBytes)
             throw CLI::ValidationError("--index-data", "the list of ops is too long");
           sources.index_data = true;
           sources.index_ops = ops;
         },
         "Also record the values of integer inputs (default: of ops that index)")
      ->expected(0, 1)
      ->type_name("[=OP,...]");
  app.add_flag_callback(
      "--replay", [&sources] { sources.index_data = sources.kernel_nodes = true; },
      "Also record index data, and the launches of generated kernels");
  app.add_flag_callback(
      "--no-gpu", [&sources] { sources.gpu = false; },
      "Leave CUPTI alone, and record the host only");
}

CLI::App* add_run(CLI::App& app, RunOptions& options) {
  collector::CollectorOptions& capture = options.collector;
  capture.capture = "optap-capture";
  CLI::App* const run =
      app.add_subcommand("run", "Run a command and trace its PyTorch ops and GPU work");
  run->add_option("-o,--output", capture.capture, "The capture folder (default: optap-capture)")
      ->check(not_empty())
      ->type_name("DIR");
  add_sources(*run, capture.sources);
  run->add_flag("--nvtx", options.nvtx, "Record NVTX ranges too");
  add_step_marker(*run, [&capture](const std::string& name) { capture.step_marker = name; });
  add_formats(*run, options.formats, "Also export to DIR/FORMAT when the job ends");
  run->add_flag("--force", options.force, "Let --to replace an earlier export");
  run->add_option_function<std::string>(
         "--max-size",
         [&capture](const std::string& text) {
           capture.limits.max_bytes = parse_size("--max-size", text);
           if (capture.limits.max_bytes < kSmallestCap) {
             throw CLI::ValidationError("--max-size", "it must be at least 64K");
           }
         },
         "Stop storing when this run is so large (default: 4G)")
      ->type_name("SIZE");
  run->add_option_function<std::string>(
         "--min-free",
         [&capture](const std::string& text) {
           capture.limits.min_free_bytes = parse_size("--min-free", text);
         },
         "Stop storing when the disk has only this much left (default: 1G, or 5% if less)")
      ->type_name("SIZE");
  run->footer("The job follows the options: optap run -o cap -- python train.py");
  run->callback([&capture] {
    if (capture.command.empty())
      throw CLI::ValidationError("name the job: optap run -- python train.py");
  });
  return run;
}

CLI::App* add_convert(CLI::App& app, ConvertOptions& options) {
  CLI::App* const convert = app.add_subcommand("convert", "Export a capture for other tools");
  add_formats(*convert, options.formats,
              "et: execution trace; kineto: Chrome trace; folded: flame graph")
      ->required();
  convert->add_option("-o,--output", options.output, "The folder to write in")
      ->required()
      ->check(not_empty())
      ->type_name("DIR");
  convert
      ->add_option_function<std::string>(
          "--steps", [&options](const std::string& text) { options.steps = parse_steps(text); },
          "Only steps A up to but without B")
      ->type_name("A:B");
  convert->add_flag("--force", options.force, "Replace an earlier export");
  add_input(*convert, options.input);
  return convert;
}

CLI::App* add_summary(CLI::App& app, SummaryOptions& options) {
  CLI::App* const summary = app.add_subcommand("summary", "Show step times, top ops and any loss");
  summary->add_option("--top", options.top, "How many rows each table has (default: 15)")
      ->check(CLI::Range(0, 1'000'000).description(""))
      ->type_name("N");
  summary->add_flag("--json", options.json, "For scripts");
  add_input(*summary, options.input);
  return summary;
}

/// How many of the words of `optap run ...` come before "--" or the job's first.
std::size_t count_own_words(const CLI::App& run, std::span<char*> words) {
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

int dispatch(std::span<char*> words) {
  CLI::App app("optap traces unmodified PyTorch and CUDA jobs.", "optap");
  app.require_subcommand(0, 1);
  RunOptions run_options;
  ConvertOptions convert_options;
  SummaryOptions summary_options;
  const CLI::App* const run_command = add_run(app, run_options);
  const CLI::App* const convert_command = add_convert(app, convert_options);
  const CLI::App* const summary_command = add_summary(app, summary_options);
  const CLI::App* const doctor_command =
      app.add_subcommand("doctor", "Show what would be traced here, and why not the rest")
          ->footer("To try a short job of your own: optap doctor -- python train.py");

  // The job's words never go through the parser, which would unpack some, such as "[a,b]".
  for (const CLI::App* const command : {run_command, doctor_command}) {
    if (words.size() < 2 || command->get_name() != words[1]) continue;
    const std::size_t own = count_own_words(*command, words);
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
  if (*convert_command) return convert(convert_options);
  if (*summary_command) return summary(summary_options);
  if (*doctor_command) return doctor(run_options.collector.command);
  fmt::print(stderr, "{}", app.help());
  return 2;
}

}  // namespace
}  // namespace optap::tools

int main(int argc, char** argv) {
  try {
    return optap::tools::dispatch({argv, static_cast<std::size_t>(argc)});
  } catch (const std::exception& error) {
    optap::tools::say(error.what());
    return 1;
  }
}
