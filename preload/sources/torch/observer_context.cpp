#include "preload/sources/torch/observer_context.hpp"

#include <initializer_list>
#include <utility>

namespace optap::preload {

TokenPool::~TokenPool() {
  for (OpToken* token : {free_, sent_back_.load(std::memory_order_acquire)}) {
    while (token != nullptr) ::operator delete(std::exchange(token, token->next));
  }
}

void TokenPool::send_back(OpToken* token) {
  token->next = sent_back_.load(std::memory_order_relaxed);
  while (!sent_back_.compare_exchange_weak(token->next, token, std::memory_order_release)) {
  }
}

bool TokenPool::all_are_back() const {
  std::uint32_t back = 0;
  for (const OpToken* token : {free_, sent_back_.load(std::memory_order_acquire)}) {
    for (; token != nullptr; token = token->next) ++back;
  }
  return back == made_;
}

bool TokenPool::refill() {
  free_ = sent_back_.exchange(nullptr, std::memory_order_acquire);
  if (free_ != nullptr) return true;
  void* const memory = ::operator new(sizeof(OpToken), std::nothrow);
  if (memory == nullptr) return false;
  free_ = ::new (memory) OpToken(*this);
  ++made_;
  return true;
}

}  // namespace optap::preload
