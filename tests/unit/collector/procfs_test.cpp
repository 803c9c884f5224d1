#include "collector/host/procfs.hpp"

#include <doctest/doctest.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>

namespace optap::test {
namespace {

TEST_CASE("a child and a grandchild are found, and watched until they end") {
  std::array<int, 2> link{};
  REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, link.data()) == 0);
  pid_t grandchild = 0;
  const pid_t child = fork();
  if (child == 0) {
    close(link[0]);
    prctl(PR_SET_NAME, ") Z\nPPid:\t1");  // No name may pass for a field.
    grandchild = fork();
    if (grandchild != 0 && write(link[1], &grandchild, sizeof grandchild) < 0) _exit(1);
    while (read(link[1], &grandchild, 1) > 0) continue;
    wait(nullptr);
    _exit(0);
  }
  close(link[1]);
  CHECK(read(link[0], &grandchild, sizeof grandchild) == sizeof grandchild);

  const std::vector<pid_t> found = collector::descendants_of(getpid());
  CHECK(std::ranges::search(found, std::array{child, grandchild}).size() == 2);
  CHECK(collector::descendants_of(grandchild).empty());
  CHECK(collector::parent_of(child) == getpid());
  CHECK(collector::threads_of(child) == std::vector{child});
  const collector::ProcessWatch watch(child);
  CHECK(watch.is_alive());

  close(link[0]);
  siginfo_t zombie{};
  waitid(P_PID, static_cast<id_t>(child), &zombie, WEXITED | WNOWAIT);
  CHECK(!watch.is_alive());
  waitpid(child, nullptr, 0);
  CHECK(!watch.is_alive());
  CHECK(collector::parent_of(child) == 0);
}

}  // namespace
}  // namespace optap::test
