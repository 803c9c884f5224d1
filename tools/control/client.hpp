/// One request to a collector, and its replies.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

#include "formats/control/messages.hpp"

namespace optap::tools {

/// Trying again will not help.
class Refused : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Where a collector may be reached.
struct Address {
  std::string socket;
  std::filesystem::path run_folder;  ///< As we see it. Empty if it was found by its socket.
};

class ControlClient {
 public:
  /// By the socket if that is here, and else through the run's folder. Null if the collector has
  /// gone. Throws if it is another user's.
  static std::unique_ptr<ControlClient> start(const Address& address,
                                              const control::Request& request);

  virtual ~ControlClient() = default;

  /// Readable when `receive` is worth calling.
  [[nodiscard]] virtual int descriptor() const = 0;

  /// Never waits. A collector that has died gives a `Refusal`.
  virtual std::optional<control::Reply> receive() = 0;

  /// Has the window end now.
  virtual void withdraw() = 0;

  /// For a message about a collector that says nothing.
  [[nodiscard]] virtual std::string whose() const = 0;
};

}  // namespace optap::tools
