#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <variant>

#include "formats/trace/ids.hpp"

namespace optap::trace {

/// Describes a named value that a source attached to an event.
struct Argument {
  std::string_view name;
  std::variant<bool, std::int64_t, double, std::string_view> value;
};

/// Describes a slice, an instant or a counter's sample, from a source with no record of its own.
/// A slice on a thread's own track nests with that thread's ops, so it comes as an `Op` instead.
/// A counter belongs to its process and is known by its name. It has no track and no arguments.
struct TrackEvent {
  enum class Kind : std::uint8_t { slice, instant, counter };

  Kind kind = Kind::instant;
  std::int32_t tid = 0;    ///< This thread recorded it.
  std::string_view track;  ///< It is a track of the process, or empty for that thread's own.
  std::string_view name;
  Time begin{};
  Time end{};        ///< It equals `begin` except in a slice.
  double value = 0;  ///< Only a counter has one.
  std::span<const Argument> arguments;
};

}  // namespace optap::trace
