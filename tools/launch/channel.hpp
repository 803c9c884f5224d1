#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "formats/wire/unique_fd.hpp"

namespace optap::tools {

/// The link between the launcher and its collector.
class Channel {
 public:
  enum class Kind : char {
    job_ended = 'j',  ///< To the collector, with the job's wait status.
    cancel = 'c',     ///< To the collector: the user will not wait for the exports.
    line = 'l',       ///< For the user.
    status = 's',     ///< Progress, and proof that the collector is still at work.
    done = 'd',       ///< The launcher may go.
  };

  struct Message {
    Kind kind;
    std::string text;
  };

  explicit Channel(wire::UniqueFd link) : link_(std::move(link)) {}

  /// -1 once the other side has gone.
  [[nodiscard]] int descriptor() const { return link_.get(); }

  /// Never waits: neither side may be held up by the other.
  void send(Kind kind, std::string_view text = {}) const;

  /// Call when the descriptor is readable. Absent if the other side has gone.
  std::optional<Message> receive();

 private:
  wire::UniqueFd link_;
};

}  // namespace optap::tools
