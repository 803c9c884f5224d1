#include "preload/sources/cuda/flusher.hpp"

#include <utility>

#include "formats/wire/futex.hpp"
#include "preload/base/helper_thread.hpp"

namespace optap::preload {
namespace {

using namespace std::chrono_literals;

constexpr auto kPeriod = 100ms;
constexpr auto kFlusherTimeout = 5s;

}  // namespace

bool Flusher::start(std::function<void(bool last)> work) {
  work_ = std::move(work);
  const auto run_this = [](void* self) -> void* {
    static_cast<Flusher*>(self)->run();
    return nullptr;
  };
  return start_helper_thread(run_this, this) == 0;
}

void Flusher::run() {
  pthread_setname_np(pthread_self(), "optap-gpu");
  for (bool last = false; !last;) {
    wire::wait_while(requested_, served_, wire::monotonic_now() + kPeriod);
    const std::uint32_t request = requested_;
    last = is_finishing_;
    work_(last);
    is_gone_ = last;
    served_ = last ? UINT32_MAX : request;
    wire::wake_all(served_);
  }
}

std::uint32_t Flusher::request_run() {
  const std::uint32_t request = ++requested_;
  wire::wake_all(requested_);
  return request;
}

void Flusher::run_now() {
  const std::uint32_t request = request_run();
  const std::chrono::nanoseconds deadline = wire::monotonic_now() + kFlusherTimeout;
  for (std::uint32_t served = served_; served < request && !is_gone_; served = served_) {
    if (!wire::wait_while(served_, served, deadline)) is_gone_ = true;
  }
}

void Flusher::request_finish() {
  is_finishing_ = true;
  request_run();
}

void Flusher::finish() {
  is_finishing_ = true;
  run_now();
}

}  // namespace optap::preload
