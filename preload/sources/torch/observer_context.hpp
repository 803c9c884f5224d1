#pragma once

#include <atomic>
#include <cstdint>
#include <new>
#include <utility>

#include "formats/wire/records.hpp"
#include "preload/sources/torch/abi/api.hpp"
#include "preload/sources/torch/step_markers.hpp"

namespace optap::preload {

class TokenPool;

/// Torch carries this for us from an op's start to its end, on whichever thread that comes.
struct OpToken final : ObserverContext {
  explicit OpToken(TokenPool& home) : pool(&home) {}

  /// Torch's `delete` comes here, and gives the token back to its pool whole.
  static void operator delete(OpToken* token, std::destroying_delete_t);

  TokenPool* pool;
  OpToken* next = nullptr;
  wire::OpKey key;
  std::uint32_t outputs = 0;
  bool dropped = false;
  bool is_range = false;  ///< It may outlast the frames that began it.
  StepRole step_role;
};

/// Holds one thread's tokens. It allocates only when more ops are open at once than ever before.
class TokenPool {
 public:
  TokenPool() = default;
  TokenPool(const TokenPool&) = delete;
  TokenPool& operator=(const TokenPool&) = delete;
  ~TokenPool() {
    for (OpToken* token : {free_, sent_back_.load(std::memory_order_acquire)}) {
      while (token != nullptr) ::operator delete(std::exchange(token, token->next));
    }
  }

  /// Returns null if memory has run out.
  OpToken* take() {
    if (free_ == nullptr && !refill()) [[unlikely]] {
      return nullptr;
    }
    OpToken* const token = free_;
    free_ = token->next;
    return token;
  }

  /// Only the pool's own thread calls this.
  void give_back(OpToken* token) {
    token->next = free_;
    free_ = token;
  }

  /// Any other thread calls this.
  void send_back(OpToken* token) {
    token->next = sent_back_.load(std::memory_order_relaxed);
    while (!sent_back_.compare_exchange_weak(token->next, token, std::memory_order_release)) {
    }
  }

  /// Until this is true, another thread may still send a token back, and the pool must stay.
  [[nodiscard]] bool all_are_back() const {
    std::uint32_t back = 0;
    for (const OpToken* token : {free_, sent_back_.load(std::memory_order_acquire)}) {
      for (; token != nullptr; token = token->next) ++back;
    }
    return back == made_;
  }

  /// Counts this thread's dropped ops that have not ended.
  std::atomic<std::uint32_t> open_dropped{0};

 private:
  [[gnu::noinline]] bool refill() {
    free_ = sent_back_.exchange(nullptr, std::memory_order_acquire);
    if (free_ != nullptr) return true;
    void* const memory = ::operator new(sizeof(OpToken), std::nothrow);
    if (memory == nullptr) return false;
    free_ = ::new (memory) OpToken(*this);
    ++made_;
    return true;
  }

  OpToken* free_ = nullptr;
  std::atomic<OpToken*> sent_back_{nullptr};
  std::uint32_t made_ = 0;
};

}  // namespace optap::preload
