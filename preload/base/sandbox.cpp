#include "preload/base/sandbox.hpp"

#include <sys/prctl.h>

#include <atomic>

#include "preload/base/wait_until.hpp"

namespace optap::preload {
namespace {

constinit std::atomic<bool> in_sandbox{false};
/// Once this is set, the kernel's answer no longer shows whether a filter has been set unseen.
constinit std::atomic<bool> has_known_filter{false};
constinit std::atomic<int> calling_threads{0};

bool thread_has_filter() {
  return prctl(PR_GET_SECCOMP, 0, 0, 0, 0) != 0;
}

}  // namespace

bool is_sandboxed() {
  return in_sandbox;
}

void set_sandboxed(bool sandboxed) {
  in_sandbox = sandboxed;
  if (sandboxed) wait_until([] { return calling_threads == 0; }, std::chrono::seconds(2));
}

void mark_filter_as_known() {
  has_known_filter = true;
}

void accept_present_filter() {
  if (!in_sandbox && thread_has_filter()) has_known_filter = true;
}

SystemCalls::SystemCalls() {
  ++calling_threads;
  // A job that does not go through libc has set a filter that nobody has read.
  if (!in_sandbox && !has_known_filter && thread_has_filter()) in_sandbox = true;
  are_safe_ = !in_sandbox;
}

SystemCalls::~SystemCalls() {
  --calling_threads;
}

void SystemCalls::forget_others() {
  calling_threads = 0;
}

}  // namespace optap::preload
