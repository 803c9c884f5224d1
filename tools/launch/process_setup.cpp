#include "tools/launch/process_setup.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>
#include <system_error>
#include <vector>

namespace optap::tools {
namespace {

/// Lists the open descriptors above standard error.
std::vector<int> further_descriptors() {
  std::vector<int> numbers;
  std::error_code no_proc;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", no_proc)) {
    const int number = std::stoi(entry.path().filename().string());
    if (number > STDERR_FILENO) numbers.push_back(number);
  }
  return numbers;
}

}  // namespace

void guard_standard_descriptors() {
  for (int number = 0; number <= STDERR_FILENO; ++number) {
    if (fcntl(number, F_GETFD) < 0) open("/dev/null", O_RDWR | O_CLOEXEC);
  }
}

// All of ours close on exec, and none that survived our own exec does.
void release_inherited_descriptors(bool keep_standard_error) {
  for (const int number : further_descriptors()) {
    if (fcntl(number, F_GETFD) == 0) close(number);
  }
  const wire::UniqueFd nothing(open("/dev/null", O_RDWR | O_CLOEXEC));
  dup2(nothing.get(), STDIN_FILENO);
  dup2(nothing.get(), STDOUT_FILENO);
  if (!keep_standard_error) dup2(nothing.get(), STDERR_FILENO);
}

void close_descriptors_but(int kept) {
  for (const int number : further_descriptors()) {
    if (number != kept) close(number);
  }
}

bool has_spare_descriptors(std::size_t count) {
  std::vector<wire::UniqueFd> tried(count);
  for (wire::UniqueFd& one : tried) one = wire::UniqueFd(dup(STDERR_FILENO));
  return std::ranges::all_of(tried, &wire::UniqueFd::operator bool);
}

void raise_descriptor_limit() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

void set_process_title(std::string_view title) {
  prctl(PR_SET_NAME, std::string(title).c_str());
  std::ifstream command_line("/proc/self/cmdline");
  const std::size_t room = std::string(std::istreambuf_iterator<char>(command_line), {}).size();
  if (room == 0) return;
  std::fill_n(program_invocation_name, room, '\0');
  std::copy_n(title.begin(), std::min(title.size(), room - 1), program_invocation_name);
}

std::pair<wire::UniqueFd, wire::UniqueFd> make_socket_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot make a socket");
  }
  return {wire::UniqueFd(ends[0]), wire::UniqueFd(ends[1])};
}

pid_t fork_or_throw() {
  const pid_t child = fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a process");
  return child;
}

void die_with(pid_t parent) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
}

}  // namespace optap::tools
