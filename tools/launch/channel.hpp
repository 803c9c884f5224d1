#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "formats/wire/unique_fd.hpp"

namespace optap::tools {

/// A channel carries messages between the launcher and its collector. Each process owns one end.
class Channel {
 public:
  enum class Kind : char {
    job_ended = 'j',  ///< It gives the collector the job's wait status.
    cancel = 'c',     ///< It tells the collector that the user will not wait for exports.
    line = 'l',       ///< The launcher prints it.
    status = 's',     ///< It shows progress, and proves that the collector is still working.
    done = 'd',       ///< The launcher may exit.
  };

  struct Message {
    Kind kind;
    std::string text;
  };

  explicit Channel(wire::UniqueFd link) : link_(std::move(link)) {}

  /// Returns -1 once the other side has gone.
  [[nodiscard]] int descriptor() const { return link_.get(); }

  /// This never blocks, since neither side may hold up the other.
  void send(Kind kind, std::string_view text = {}) const;

  /// Call this when the descriptor is readable. It returns nothing if the other side has gone.
  std::optional<Message> receive();

 private:
  wire::UniqueFd link_;
};

}  // namespace optap::tools
