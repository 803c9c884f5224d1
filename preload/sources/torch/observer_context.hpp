#pragma once

#include <atomic>
#include <cstdint>
#include <new>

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
  ~TokenPool();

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
  void send_back(OpToken* token);

  /// Until this is true, another thread may still send a token back, and the pool must stay.
  [[nodiscard]] bool all_are_back() const;

  /// Counts this thread's dropped ops that have not ended.
  std::atomic<std::uint32_t> open_dropped{0};

 private:
  bool refill();

  OpToken* free_ = nullptr;
  std::atomic<OpToken*> sent_back_{nullptr};
  std::uint32_t made_ = 0;
};

}  // namespace optap::preload
