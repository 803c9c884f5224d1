#include "preload/cuda/flusher.hpp"

#include <utility>

#include "formats/wire/futex.hpp"
#include "preload/core/own_thread.hpp"

namespace optap::preload {
namespace {

using namespace std::chrono_literals;

constexpr auto kPeriod = 100ms;
constexpr auto kPatience = 5s;

}  // namespace

void Event::raise() {
  raised_ = 1;
  wire::wake_all(raised_);
}

bool Event::wait_for(std::chrono::nanoseconds patience) {
  return wire::wait_while(raised_, 0, wire::monotonic_now() + patience);
}

bool Flusher::start(std::function<void(bool last)> work) {
  work_ = std::move(work);
  const auto run_this = [](void* self) -> void* {
    static_cast<Flusher*>(self)->run();
    return nullptr;
  };
  return start_own_thread(run_this, this) == 0;
}

void Flusher::run() {
  pthread_setname_np(pthread_self(), "optap-gpu");
  while (!finishing_.wait_for(kPeriod)) work_(false);
  work_(true);
  done_.raise();
}

void Flusher::finish_soon() {
  finishing_.raise();
}

void Flusher::finish() {
  finish_soon();
  if (!done_.wait_for(kPatience)) done_.raise();  // Nobody should wait for it again.
}

}  // namespace optap::preload
