#include "tools/cli/flags.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <optional>

#include "collector/metrics/metrics_target.hpp"
#include "formats/base/units.hpp"
#include "tools/export/exporter.hpp"
#include "tools/terminal/console.hpp"

namespace optap::tools {
namespace {

using wire::TraceConfig;

constexpr std::uint64_t kMinCaptureBytes = 64 << 10;
constexpr std::uint64_t kMinKeptBytes = 256 << 10;

/// CLI11's AsNumberWithUnit cannot read these. With an integer it refuses "1.5G", with a double it
/// rounds to six digits, and either way it takes a bare "G" for 1G.
struct Quantity {
  double amount = -1;
  std::string unit;
};

Quantity parse_quantity(const std::string& text) {
  Quantity quantity;
  const char* const end = text.data() + text.size();
  quantity.unit.assign(std::from_chars(text.data(), end, quantity.amount).ptr, end);
  if (quantity.unit.starts_with(' ')) quantity.unit.erase(0, 1);
  return quantity;
}

std::optional<std::uint64_t> scaled(double amount, double factor) {
  amount *= factor;
  return amount >= 0 && amount < 0x1p62 ? std::optional(static_cast<std::uint64_t>(amount))
                                        : std::nullopt;
}

/// Reads "500M", "1.5GiB" or "4096", in powers of 1024.
std::optional<std::uint64_t> parse_size(const std::string& text) {
  const Quantity quantity = parse_quantity(CLI::detail::to_lower(text));
  std::string_view unit = quantity.unit;
  const std::size_t power =
      unit.empty() ? std::string_view::npos : std::string_view("kmgt").find(unit[0]);
  const bool has_prefix = power != std::string_view::npos;
  if (has_prefix) unit.remove_prefix(unit.substr(1) == "ib" ? 2 : 1);
  if (!unit.empty() && unit != "b") return std::nullopt;
  return scaled(quantity.amount,
                has_prefix ? static_cast<double>(std::uint64_t{1024} << (10 * power)) : 1);
}

/// Reads "300ms", "1.5s", "10min" or "2h", as nanoseconds. A number alone is seconds.
std::optional<std::uint64_t> parse_time(const std::string& text) {
  constexpr std::pair<std::string_view, double> kUnits[] = {
      {"", 1e9},   {"us", 1e3},   {"ms", 1e6},   {"s", 1e9},
      {"m", 60e9}, {"min", 60e9}, {"h", 3600e9}, {"d", 86400e9}};
  const Quantity quantity = parse_quantity(text);
  for (const auto& [unit, factor] : kUnits) {
    if (quantity.unit == unit) return scaled(quantity.amount, factor);
  }
  return std::nullopt;
}

StepRange parse_steps(std::string_view text) {
  const auto number = [](std::string_view digits, std::uint64_t otherwise) {
    if (const auto count = digits.empty() ? otherwise : text::parse_number<std::uint64_t>(digits))
      return *count;
    throw CLI::ValidationError("--steps",
                               "give A:B, for the steps from A up to but not including B");
  };
  const std::size_t colon = text.find(':');
  const std::uint64_t first = number(text.substr(0, colon), 0);
  const std::uint64_t end =
      colon == std::string_view::npos ? first + 1 : number(text.substr(colon + 1), UINT64_MAX);
  if (end <= first)
    throw CLI::ValidationError("--steps", "B must be above A, since A:B does not include B");
  return {first, end};
}

CLI::Option* add_string(CLI::App& app, const std::string& name, const std::string& type,
                        const std::string& help,
                        const std::function<void(const std::string&)>& take) {
  return app.add_option_function(name, take, help)->type_name(type);
}

void add_time(CLI::App& app, const std::string& name, std::uint64_t& time, std::uint64_t least,
              const std::string& help) {
  add_string(app, name, "TIME", help, [&time, name, least](const std::string& text) {
    const auto given = parse_time(text);
    if (!given) throw CLI::ValidationError(name, "give a time such as 300ms, 10s, 5min or 2h");
    if (*given < least) throw CLI::ValidationError(name, "it must be above 0");
    time = *given;
  });
}

void add_size(CLI::App& app, const std::string& name, const std::string& help,
              const std::function<void(std::uint64_t)>& take) {
  add_string(app, name, "SIZE", help, [name, take](const std::string& text) {
    const auto size = parse_size(text);
    if (!size) throw CLI::ValidationError(name, "give a size such as 500M or 4G");
    take(*size);
  });
}

template <class Target>
void add_count(CLI::App& app, const std::string& name, Target& count, std::uint64_t least,
               const std::string& help) {
  constexpr std::uint64_t kMax = std::is_integral_v<Target> ? control::kMostSteps : UINT32_MAX;
  add_string(app, name, "N", help, [&count, name, least](const std::string& text) {
    const auto given = text::parse_number<std::uint64_t>(text);
    if (!given || *given < least || *given > kMax)
      throw CLI::ValidationError(name,
                                 "give a whole number, counted from " + std::to_string(least));
    count = *given;
  });
}

void add_step_marker(CLI::App& app, const std::function<void(const std::string&)>& take) {
  add_string(app, "--step-marker", "NAME",
             "Take steps from this op, range, module or function (default: optimizer or model)",
             take)
      ->check(not_empty());
}

CLI::Option* add_source_flag(CLI::App& app, WindowOptions& window, const wire::SourceInfo& source) {
  const std::string option(source.option);
  const auto apply = [&window, &source] {
    window.changes.emplace_back([&source](TraceConfig& config) { config.apply_option(source); });
  };
  if (source.name != "index_data") return app.add_flag_callback(option, apply);
  // As a flag, it takes a list only after "=", and never the word that follows.
  return app.add_flag(option + "{default}")->each([&window, apply](const std::string& ops) {
    if (ops.size() > wire::kMaxIndexOpsBytes)
      throw CLI::ValidationError("the list of ops is too long");
    apply();
    window.changes.emplace_back(
        [ops](TraceConfig& config) { config.index_ops = ops != "default" ? ops : ""; });
  });
}

}  // namespace

CLI::Validator not_empty() {
  return {[](const std::string& text) { return text.empty() ? "it must not be empty" : ""; }, ""};
}

CLI::Option* add_formats(CLI::App& app, std::vector<std::string>& formats,
                         const std::string& help) {
  const auto take = [&formats](const std::vector<std::string>& given) {
    for (const std::string& format : given) {
      if (std::ranges::find(formats, format) == formats.end()) formats.push_back(format);
    }
  };
  std::string with_formats = help;
  std::vector<std::string> names;
  for (const Format& format : all_formats())
    with_formats += fmt::format("\n{}: {}", names.emplace_back(format.name), format.help);
  return app.add_option_function<std::vector<std::string>>("--to", take, with_formats)
      ->delimiter(',')
      ->allow_extra_args(false)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->check(CLI::IsMember(names))
      ->type_name("FORMAT,...");
}

void add_gzip(CLI::App& app, bool& gzip) {
  app.add_flag("--gzip", gzip,
               "Write the JSON of " + formats_where(&Format::is_json) + " as .json.gz");
}

void check_gzip(bool gzip, const std::vector<std::string>& formats) {
  const auto is_json = [](const std::string& name) { return format_named(name).is_json; };
  if (gzip && std::ranges::none_of(formats, is_json))
    throw CLI::ValidationError("--gzip", "it needs --to " + formats_where(&Format::is_json));
}

void add_capture(CLI::App& app, const std::function<void(const std::string&)>& take) {
  add_string(app, "-o,--output", "DIR", "Write the capture to this folder (default: optap-capture)",
             take)
      ->check(not_empty());
}

void add_input(CLI::App& app, InputOptions& input) {
  input.show = show_status;
  app.add_option("capture", input.capture,
                 "A capture folder or one of its windows. Traces of torch.profiler and execution "
                 "traces also work, as a file, a folder or two files A,B")
      ->required()
      ->type_name("");
  add_selection(app, input);
}

void add_selection(CLI::App& app, InputOptions& input) {
  app.add_option("--run", input.run,
                 "Read this run and the other runs of its job (default: the newest)")
      ->type_name("ID");
  add_count(app, "--window", input.window, 1, "Read only this window of the run (default: all)");
  add_steps_to_read(app, input.steps);
  add_count(app, "--rank", input.rank, 0, "Read only this rank of a distributed job");
  add_count(app, "--attempt", input.attempt, 0,
            "Read this start of a restarted job, counted from 0 (default: the last)");
  add_step_marker(app, [&input](const std::string& name) { input.step_marker = name; });
}

void add_diff_flags(CLI::App& app, DiffOptions& options) {
  add_string(app, "--fail-above", "PERCENT",
             "Exit with 3 if the typical or mean step slows by more than this, and beyond noise",
             [&options](const std::string& text) {
               const Quantity limit = parse_quantity(text);
               if (!scaled(limit.amount, 1) || (!limit.unit.empty() && limit.unit != "%"))
                 throw CLI::ValidationError("--fail-above", "give a percentage, such as 5 or 2.5%");
               options.fail_above = limit.amount;
             });
  add_steps_to_read(app, options.steps);
  add_count(app, "--rank", options.rank, 0, "Compare only this rank (default: all that both have)");
  add_step_marker(app, [&options](const std::string& name) { options.step_marker = name; });
}

void add_steps_to_read(CLI::App& app, std::optional<StepRange>& steps) {
  add_string(app, "--steps", "A:B", "Read only the steps from A up to, but not including, B",
             [&steps](const std::string& text) { steps = parse_steps(text); });
}

void add_sources(CLI::App& app, WindowOptions& window) {
  for (const wire::SourceInfo& source : wire::kSources) {
    if (source.option.empty()) continue;
    CLI::Option* const flag = add_source_flag(app, window, source);
    flag->description(std::string(source.help));
    for (const auto* row = &source; (row = wire::find_source(row->needs)) != nullptr;) {
      if (row->is_default) flag->excludes(std::string(row->option));
    }
  }
  add_size(
      app, "--index-budget", "Store at most this much index data a process (default: 256M)",
      [&window](std::uint64_t bytes) {
        window.changes.emplace_back([bytes](TraceConfig& config) { config.index_budget = bytes; });
      });
  add_string(app, "--stacks", "KIND", "Record these call stacks for each op (default: python)",
             [&window](const std::string& kind) {
               window.changes.emplace_back([kind](TraceConfig& config) {
                 config.set("python_stacks", kind == "python" || kind == "all");
                 config.set("native_stacks", kind == "native" || kind == "all");
               });
             })
      ->check(CLI::IsMember({"python", "native", "all", "none"}));
}

void add_window(CLI::App& app, WindowOptions& window) {
  add_sources(app, window);
  add_time(app, "--delay", window.when.delay, 0,
           "Start recording after this time, such as 30s or 5min");
  add_time(app, "--duration", window.when.duration, 1, "Stop after recording for this long");
  add_count(app, "--start-step", window.when.start_step, 0,
            "Start recording at this step, counted from 0");
  add_count(app, "--steps", window.when.steps, 1, "Stop after recording this many whole steps");
  add_window_marker(app, window);
}

void add_window_marker(CLI::App& app, WindowOptions& window) {
  add_step_marker(app, [&window](const std::string& name) {
    if (name.size() > wire::kMaxMarkerBytes)
      throw CLI::ValidationError("--step-marker", "the name is too long");
    window.step_marker = name;
  });
}

void add_config(CLI::App& app, WindowOptions& window) {
  add_string(app, "--config", "FILE",
             "Take settings from a Kineto on-demand config; options override it",
             [&window](const std::string& path) { window.config = path; })
      ->check(not_empty());
  app.add_flag("--force", window.force, "Let the config's ACTIVITIES_LOG_FILE replace a file");
}

void add_limits(CLI::App& app, collector::DiskLimits& limits) {
  add_size(app, "--max-size",
           "Keep the capture below this size by dropping its middle steps (default: 4G)",
           [&limits](std::uint64_t bytes) {
             if (bytes < kMinCaptureBytes)
               throw CLI::ValidationError("--max-size", "it must be at least 64K");
             limits.max_bytes = bytes;
           });
  add_size(app, "--min-free",
           "Drop middle steps to keep this much of the disk free (default: 1G, or 5% if less)",
           [&limits](std::uint64_t bytes) { limits.min_free_bytes = bytes; });
}

void add_metrics(CLI::App& app, std::string& metrics) {
  add_string(app, "--metrics", "FILE|[HOST:]PORT",
             "Keep Prometheus metrics in a file, or serve them (default host: 127.0.0.1)",
             [&metrics](const std::string& text) {
               try {
                 collector::parse_metrics_target(text);
               } catch (const std::invalid_argument& error) {
                 throw CLI::ValidationError("--metrics", error.what());
               }
               metrics = text;
             });
}

// "5m" is minutes and "5M" megabytes. A number alone could be either.
void add_keep_last(CLI::App& app, collector::DiskLimits& limits) {
  add_string(app, "--keep-last", "TIME|SIZE",
             "Record continuously, and keep only the latest 30s, 500M or the like",
             [&limits](const std::string& text) {
               const bool has_unit = !parse_quantity(text).unit.empty();
               if (const auto time = parse_time(text); has_unit && time > 0) {
                 limits.keep_last = std::chrono::nanoseconds(*time);
               } else if (const auto size = parse_size(text); has_unit && size >= kMinKeptBytes) {
                 limits.keep_last = *size;
               } else {
                 throw CLI::ValidationError("--keep-last",
                                            "give a time such as 30s, or a size of at least 256K");
               }
             });
}

}  // namespace optap::tools
