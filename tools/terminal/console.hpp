/// All of optap's own output goes through these functions.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>

namespace optap::tools {

/// Writes a command's result to standard output, or throws.
void print(const std::string& text);

/// Writes "optap: " and `text` to standard error as one line, with control characters escaped.
void say(std::string_view text);

/// Shows a line that the next one replaces, on a terminal only. Empty text clears it.
void show_status(std::string_view text);

/// Reports how far two passes over a capture have come, a few times a second.
class Progress {
 public:
  using Show = std::function<void(std::string_view)>;

  Progress(std::string verb, std::uint64_t capture_bytes, Show show = show_status);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  /// A reader may call these on any thread. The second pass makes events, and is much slower.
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
