#include <doctest/doctest.h>
#include <fmt/format.h>

#include <algorithm>

#include "collector/host/rank_env.hpp"
#include "formats/wire/rank_list.hpp"
#include "tests/unit/support.hpp"
#include "tools/processor/job/attempts.hpp"

namespace optap::test {
namespace {

using capture::RankPlace;
using capture::RankSource;
using tools::RunOutline;

/// The variables are separated by spaces.
std::optional<RankPlace> place_by(std::string variables) {
  std::ranges::replace(variables, ' ', '\0');
  return collector::launcher_rank_in(variables);
}

std::string slurm_task(int task, int tasks, int requeues = 0) {
  return fmt::format(
      "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID={} SLURM_STEP_NUM_TASKS={} "
      "SLURM_RESTART_COUNT={} ",
      task, tasks, requeues);
}

std::string elastic_worker(int rank, int size, int restarts = 0) {
  return fmt::format("RANK={} WORLD_SIZE={} TORCHELASTIC_RUN_ID=a TORCHELASTIC_RESTART_COUNT={} ",
                     rank, size, restarts);
}

struct Played {
  std::string variables;
  std::optional<std::uint32_t> ancestor;
  std::optional<std::pair<std::uint32_t, std::uint32_t>> rank_and_size;  ///< By torch.
  int second = 0;
};

/// Goes through a stored journal.
RunOutline run_of(const std::vector<Played>& processes, const std::string& collectors = "") {
  std::string bytes = capture::file_header(capture::FileKind::journal) +
                      capture::journal_frame(capture::RunStarted{});
  if (const auto task = place_by(collectors))
    bytes += capture::journal_frame(capture::CollectorPlaced{*task});
  for (std::uint32_t number = 0; number < processes.size(); ++number) {
    const Played& one = processes[number];
    const std::chrono::seconds time(one.second);
    bytes += capture::journal_frame(
        capture::ProcessBorn{number, one.ancestor, place_by(one.variables), time});
    if (!one.rank_and_size) continue;
    const RankPlace place{RankSource::torch, one.rank_and_size->first, one.rank_and_size->second};
    bytes += capture::journal_frame(capture::ProcessRanked{number, place, time});
  }
  const io::TemporaryFolder folder;
  put(folder, "journal", bytes);
  return tools::outline_of(folder.path());
}

/// "RANK:RUN.PROCESS+PROCESS ..." for each attempt, with " | " between them.
std::string job_around(const std::vector<RunOutline>& runs, std::size_t chosen) {
  std::string text;
  for (const tools::Attempt& attempt : tools::attempts_around(runs, chosen)) {
    if (!text.empty()) text += " |";
    for (const auto& [run, rank_group] : attempt) {
      for (const auto& [rank, own] : rank_group->ranks) {
        text += fmt::format("{}{}:{}", text.empty() ? "" : " ", rank, run);
        for (const std::uint32_t number : own.processes)
          text += fmt::format("{}{}", number == *own.processes.begin() ? '.' : '+', number);
      }
    }
  }
  return text;
}

TEST_CASE("a list of ranks reads back, and anything else reads as none") {
  const std::vector<std::uint32_t> ranks{0, 1, 2, 3, 8, 7, 10, 11};
  CHECK(wire::format_ranks(ranks) == "0-3,8,7,10-11");
  CHECK(wire::parse_ranks("0-3,8,7,10-11") == ranks);
  for (const char* text : {"x", "3-1", "1,,2", "-1", "1 2", "0-4000000000", "99999999999"})
    CHECK(wire::parse_ranks(text).empty());
}

TEST_CASE("the innermost launcher gives the rank") {
  const std::string mpi = "OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8 ";
  CHECK(place_by(slurm_task(1, 2)) == RankPlace{RankSource::scheduler, 1, 2, 0, "slurm 7.0 0"});
  CHECK(place_by(slurm_task(1, 2) + "PMI_RANK=3 PMI_SIZE=4").value_or(RankPlace{}).rank == 3);
  CHECK(place_by(slurm_task(1, 2) + mpi).value_or(RankPlace{}).rank == 5);
  CHECK(place_by(mpi + elastic_worker(9, 16, 2)) ==
        RankPlace{RankSource::elastic, 9, 16, 2, "torchrun a"});
}

TEST_CASE("variables that make no sense, a batch script and a lone task give no rank") {
  for (const char* variables :
       {"RANK=2 WORLD_SIZE=2", "RANK=-1 WORLD_SIZE=2", "RANK=1x WORLD_SIZE=2", "RANK=1",
        "RANK= WORLD_SIZE=2", "RANK=0 WORLD_SIZE=99999999", "RANK=0 WORLD_SIZE=1",
        "SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=8"}) {
    CAPTURE(variables);
    CHECK(!place_by(variables));
  }
}

TEST_CASE("torch's rank wins over the environment's, and workers follow their rank") {
  const std::string stale = "RANK=0 WORLD_SIZE=2";
  const RunOutline run =
      run_of({{stale}, {stale, 0, {{1, 4}}}, {stale, 0, {{0, 4}}}, {stale, 1}, {stale, 3}});
  CHECK(job_around({run}, 0) == "0:0.2 1:0.1+3+4");
}

TEST_CASE("under srun, torchrun is no rank") {
  const auto node = [](int task) {
    return run_of({{slurm_task(task, 2)}, {slurm_task(task, 2) + elastic_worker(1 - task, 2), 0}});
  };
  CHECK(job_around({node(0), node(1)}, 1) == "1:0.1 0:1.1");
}

TEST_CASE("a requeued job is a job of its own, even with a task missing") {
  const std::vector<RunOutline> runs{run_of({{slurm_task(0, 2)}}), run_of({{slurm_task(1, 2)}}),
                                     run_of({{slurm_task(1, 2, 1)}})};
  CHECK(job_around(runs, 0) == "0:0.0 1:1.0");
  CHECK(job_around(runs, 2) == "1:2.0");
}

TEST_CASE("two launches of one name are paired in order, however the clocks differ") {
  const auto node = [](int rank, int second) {
    return run_of({{.variables = elastic_worker(rank, 2), .second = second}});
  };
  std::vector<RunOutline> runs{node(0, 0), node(0, 100), node(1, 99), node(1, 199)};
  CHECK(job_around(runs, 0) == "0:0.0 1:2.0");
  CHECK(job_around(runs, 3) == "0:1.0 1:3.0");
  runs = {node(0, 0), node(1, 1), node(0, 100)};
  CHECK(job_around(runs, 2) == "0:2.0");
}

TEST_CASE("restarts are paired though nodes count them differently and swap their ranks") {
  const RunOutline failed = run_of(
      {{}, {elastic_worker(0, 2), 0, {{0, 2}}, 0}, {elastic_worker(1, 2, 1), 0, {{1, 2}}, 50}});
  const RunOutline other =
      run_of({{}, {elastic_worker(1, 2), 0, {{1, 2}}, 1}, {elastic_worker(0, 2), 0, {{0, 2}}, 51}});
  CHECK(job_around({failed, other}, 0) == "0:0.1 1:1.1 | 1:0.2 0:1.2");
}

TEST_CASE("a task that died before it loaded torch leads to the rest of its launch") {
  const std::vector<RunOutline> runs{run_of({{slurm_task(0, 2)}}, slurm_task(0, 2)),
                                     run_of({}, slurm_task(1, 2)), run_of({})};
  CHECK(job_around(runs, 1) == "0:0.0");
  CHECK(job_around(runs, 2).empty());
}

/// A node with one rank of two, from `second` on for a minute.
RunOutline node_on_port(std::uint32_t rank, int second, const std::string& origin = "",
                        std::vector<std::uint64_t> connections = {}) {
  RunOutline run = run_of(
      {{.variables = fmt::format("RANK={} WORLD_SIZE=2 MASTER_PORT=1", rank), .second = second}});
  run.start = std::chrono::seconds(second);
  run.end = run.start + std::chrono::minutes(1);
  run.origin = origin;
  run.connections = std::move(connections);
  return run;
}

TEST_CASE("two jobs of one size and port at once are told apart, or not paired at all") {
  const auto node = node_on_port;
  std::vector runs{node(0, 0, "", {2}), node(1, 1, "", {5}), node(0, 2, "", {4}),
                   node(1, 3, "", {3})};
  CHECK(job_around(runs, 0) == "0:0.0 1:3.0");
  CHECK(job_around(runs, 1) == "1:1.0 0:2.0");
  runs = {node(0, 0, "a", {}), node(1, 1, "b", {}), node(0, 2, "b", {}), node(1, 3, "a", {})};
  CHECK(job_around(runs, 3) == "0:0.0 1:3.0");
  // A connection that both have inherited is no tie, and a later job is not drawn in.
  runs = {node(0, 0, "", {8}), node(1, 1, "", {8}),  node(0, 2, "", {}),
          node(1, 3, "", {}),  node(0, 100, "", {}), node(1, 101, "", {})};
  CHECK(job_around(runs, 0) == "0:0.0");
  CHECK(job_around(runs, 5) == "0:4.0 1:5.0");
}

TEST_CASE("two jobs side by side in one run are told apart by their ports or torchruns") {
  const std::string port = " WORLD_SIZE=2 MASTER_PORT=";
  CHECK(job_around({run_of({{"RANK=0" + port + "1"},
                            {"RANK=1" + port + "2"},
                            {"RANK=1" + port + "1"},
                            {"RANK=0" + port + "2"}})},
                   0) == "0:0.0 1:0.2 | 0:0.3 1:0.1");
  const auto worker = [](std::uint32_t rank, std::uint32_t agent) {
    return Played{elastic_worker(static_cast<int>(rank), 2) + fmt::format("LOCAL_RANK={}", rank),
                  agent,
                  {{rank, 2}}};
  };
  CHECK(job_around({run_of({{}, {}, worker(0, 0), worker(1, 1), worker(1, 0), worker(0, 1)})}, 0) ==
        "0:0.2 1:0.4 | 0:0.5 1:0.3");
}

TEST_CASE("launches stay paired when one node's clock is set back between them") {
  std::vector runs{node_on_port(0, 1000), node_on_port(1, 1000), node_on_port(0, 0),
                   node_on_port(1, 2000)};
  runs[0].host = runs[2].host = "set back";
  CHECK(job_around(runs, 3) == "0:2.0 1:3.0");
}

}  // namespace
}  // namespace optap::test
