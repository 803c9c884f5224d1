#include "collector/scan/diagnostics.hpp"

#include <doctest/doctest.h>
#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

namespace optap::test {
namespace {

/// Returns a run that ended well, with one process that ran ops.
collector::RunStats sound_run() {
  collector::RunStats run;
  run.journal.started.emplace();
  run.journal.ended.emplace();
  run.processes.resize(1);
  run.processes[0].torch.emplace();
  run.processes[0].ops = 10;
  return run;
}

std::string diagnosed(const collector::RunStats& run) {
  std::string lines;
  for (const collector::Diagnostic& diagnostic : collector::find_diagnostics(run))
    lines += fmt::format("{}: {}\n", diagnostic.info().name, diagnostic.message);
  return lines;
}

TEST_CASE("each fault of a run gets its diagnostic, and no other") {
  using Run = collector::RunStats;
  const std::pair<std::string, void (*)(Run&)> cases[] = {
      {"damaged: a bad frame", [](Run& run) { run.damage = {"a bad frame"}; }},
      {"incomplete: the collector did not finish", [](Run& run) { run.journal.ended.reset(); }},
      {"stopped: full, so 0 later ops", [](Run& run) { run.journal.stopped = "full"; }},
      {"untraced: no ring", [](Run& run) { run.journal.untraced_entries = {"no ring"}; }},
      {"no_torch: ", [](Run& run) { run.processes.clear(); }},
      {"no_window: ", [](Run& run) { run.journal.listening.has_windows = true; }},
      {"degraded: this torch has an unknown layout (IValue)",
       [](Run& run) { run.processes[0].torch->degraded = "IValue"; }},
      {"dropped: dropped 2 ops in 2 gaps",
       [](Run& run) { run.processes[0].gaps = run.processes[0].dropped_ops = 2; }},
      {"dropped: dropped 1 record of counters",
       [](Run& run) { run.processes[0].dropped_track_events = 1; }},
      {"skipped: skipped all or part of 2 records", [](Run& run) { run.skipped_records = 2; }},
      {"stalled: ", [](Run& run) { run.processes[0].stalled = std::chrono::milliseconds(10); }},
      {"arguments: cut or left out 1 argument list, because a ring",
       [](Run& run) { run.processes[0].partial_arguments = 1; }},
      {"memory: saw no allocation",
       [](Run& run) { run.journal.started->sources.set("memory", true); }},
      {"stacks: saw no Python call",
       [](Run& run) { run.journal.started->sources.set("python_calls", true); }},
      {"no_gpu: ", [](Run& run) { run.journal.no_gpu = {"another tool", false}; }},
      {"gpu_lost: dropped 3 GPU records", [](Run& run) { run.processes[0].gpu.loss.dropped = 3; }},
      {"gpu_xid: GPU 2 reported XID 999 (UUID u)\n",
       [](Run& run) { run.journal.xids = {{"u", 999, 2, true}}; }},
      {"gpu_xid: GPU 2 reported XID 999 (UUID u); the job can see this GPU, but is not known to",
       [](Run& run) { run.journal.xids = {{"u", 999, 2, false}}; }},
      {"generated: ", [](Run& run) { run.processes[0].replay.missing_files = 1; }},
      {"unfinished: found no end for 1 op;", [](Run& run) { run.processes[0].unfinished_ops = 1; }},
      {"early_calls: ", [](Run& run) { run.journal.withdrawn_calls = 30; }},
      {"no_marker: no op, range, module or function is named '{}'",
       [](Run& run) { run.step_marker = "{}"; }},
  };
  for (const auto& [start, spoil] : cases) {
    Run run = sound_run();
    spoil(run);
    const std::string lines = diagnosed(run);
    CHECK(lines.substr(0, start.size()) == start);
    CHECK(std::ranges::count(lines, '\n') == 1);
  }
}

TEST_CASE("a short stall and an expected lack of a GPU are not worth a diagnostic") {
  collector::RunStats run = sound_run();
  run.processes[0].stalled = std::chrono::milliseconds(9);
  run.journal.no_gpu = {"there is no driver", true};
  CHECK(diagnosed(run).empty());
}

TEST_CASE("an empty capture is explained by its damage, and not by a lack of torch") {
  collector::RunStats run = sound_run();
  run.processes.clear();
  run.damage = {"a bad frame"};
  CHECK(diagnosed(run) == "damaged: a bad frame\n");
}

TEST_CASE("an eviction lists the steps that are held") {
  collector::RunStats run = sound_run();
  run.live = true;
  run.journal.evictions[0] = "it was full";
  run.held_steps = {{0, 4}, {7, 7}, {996, 999}};
  CHECK(diagnosed(run).ends_with("it was full; it holds steps 0-4, 7 and 996-999\n"));
}

TEST_CASE("the manual has each row of the table of diagnostics") {
  constexpr std::string_view kPage = "docs/reference/warnings.md";
  std::filesystem::path root = std::filesystem::canonical("/proc/self/exe");
  while (root.has_relative_path() && !std::filesystem::exists(root / kPage))
    root = root.parent_path();
  std::vector<std::string> lines;
  std::ifstream page(root / kPage);
  for (std::string line; std::getline(page, line); lines.push_back(line)) std::erase(line, '`');

  for (const collector::DiagnosticInfo& row : collector::diagnostic_table()) {
    const std::string start = fmt::format("| {} | {} |", row.name, name_of(row.severity));
    const auto is_row = [&](const std::string& line) {
      return line.starts_with(start) && line.find(row.cause) != std::string::npos &&
             line.find(row.remedy) != std::string::npos;
    };
    INFO(fmt::format("{} {} | {} |", start, row.cause, row.remedy));
    CHECK(std::ranges::any_of(lines, is_row));
  }
}

}  // namespace
}  // namespace optap::test
