/// The notes in which a process says how it ends.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <tuple>

namespace optap::wire {

/// It comes once as tracing starts, and again as the process calls exit(). So a process that has
/// gone after the first alone was killed, or called _exit() or exec().
struct ExitStatus {
  static constexpr bool kLasting = true;
  std::uint64_t has_exited = 0;
  std::uint64_t status = 0;

  static auto members(auto& note) { return std::tie(note.has_exited, note.status); }
};

/// Python is about to print an exception that nothing has caught. Its frames follow.
struct UncaughtException {
  static constexpr bool kLasting = false;
  std::uint64_t ticks = 0;
  std::string type;

  static auto members(auto& note) { return std::tie(note.ticks, note.type); }
};

/// The frames of a traceback come innermost first.
struct TracebackFrame {
  static constexpr bool kLasting = false;
  /// 0 in the uncaught exception, 1 in the one that was being handled as it was raised, and so on.
  std::uint64_t depth = 0;
  std::uint64_t line = 0;
  std::string file;
  std::string function;

  static auto members(auto& note) {
    return std::tie(note.depth, note.line, note.file, note.function);
  }
};

inline constexpr std::size_t kMostTracebacks = 4;
inline constexpr std::size_t kMostTracebackFrames = 128;

}  // namespace optap::wire
