/// What optap itself says.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>

namespace optap::tools {

/// An answer, on standard output. Throws if it cannot be written.
void print(const std::string& text);

/// One line on standard error, after "optap: ". Whatever `text` holds is shown as text.
void say(std::string_view text);

/// On a terminal, a line that the next one replaces. Empty text clears it.
void show_status(std::string_view text);

/// Reports how far two passes over a capture have come, a few times a second.
class Progress {
 public:
  using Show = std::function<void(std::string_view)>;

  Progress(std::string verb, std::uint64_t capture_bytes, Show show = show_status);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  /// For the reader to call, on any thread. The second pass, which makes events, is much the
  /// slower.
  std::function<void(std::uint64_t)> first_pass() { return counter(1); }
  std::function<void(std::uint64_t)> second_pass() { return counter(kSecondPassWeight); }

 private:
  static constexpr std::uint64_t kSecondPassWeight = 7;

  std::function<void(std::uint64_t)> counter(std::uint64_t weight);

  std::mutex mutex_;
  std::string verb_;
  std::uint64_t total_;
  std::uint64_t done_ = 0;
  Show show_;
  std::chrono::steady_clock::time_point shown_ = std::chrono::steady_clock::now();
};

}  // namespace optap::tools
